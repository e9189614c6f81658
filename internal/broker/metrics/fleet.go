package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// Well inside Prometheus's default of ten seconds, so that an outage of Redis
// does not hide the worker's own metrics.
const redisTimeout = 2 * time.Second

var (
	redisUp = describe("sandq_redis_up", "1 if Redis answered during this scrape.")
	waiting = describe("sandq_queue_waiting_jobs", "Accepted jobs that have no slot yet, in the whole fleet.",
		"sandbox")
	depth      = describe("sandq_queue_depth", "The waiting jobs that any worker could take now.", "sandbox", "priority")
	oldest     = describe("sandq_queue_oldest_seconds", "Age of the oldest job at the front of a queue.", "sandbox")
	unadmitted = describe("sandq_queue_unadmitted_jobs", "Jobs that batches have yet to put in the queue.", "sandbox")
	unclaimed  = describe("sandq_fleet_unclaimed_jobs_total",
		"Results that no worker wrote: of jobs that ended in the queue or were lost.", "status")
	workers = describe("sandq_fleet_workers", "Workers with a current heartbeat.", "state")
	demand  = describe("sandq_fleet_demand_slots",
		"Each worker's busy slots or, if that is more, its slots times the share of its room that sessions take; "+
			"plus the waiting and unadmitted jobs of sandboxes that have a worker.")
)

// fleetCollector reads Redis, so every worker reports the same figures.
type fleetCollector struct {
	store  *store.Store
	served map[string]bool
}

// Describe names nothing, since what is collected depends on Redis.
func (fleetCollector) Describe(chan<- *prometheus.Desc) {}

func (c fleetCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), redisTimeout)
	defer cancel()
	gauge(out, redisUp, oneIf(c.collect(ctx, out) == nil))
}

// collect sends all or nothing: an autoscaler would take a partial sum for a lull.
func (c fleetCollector) collect(ctx context.Context, out chan<- prometheus.Metric) error {
	queues, err := c.store.Queues(ctx)
	if err != nil {
		return err
	}
	members, err := c.store.Workers(ctx)
	if err != nil {
		return err
	}
	ended, err := c.store.Unclaimed(ctx)
	if err != nil {
		return err
	}

	wanted := 0.0
	states := map[fleet.WorkerState]int{fleet.Ready: 0, fleet.Unready: 0, fleet.Cordoned: 0, fleet.Draining: 0}
	for _, member := range members {
		// Slots and room run out separately, so a worker is as full as the fuller of the two.
		wanted += max(float64(member.Busy), member.SessionLoad*float64(member.Slots))
		states[member.State]++
	}
	for name, queue := range c.fold(queues) {
		gauge(out, waiting, queue.Waiting, name)
		gauge(out, oldest, queue.OldestSeconds, name)
		gauge(out, unadmitted, queue.Unadmitted, name)
		if name == unserved {
			continue
		}
		wanted += float64(queue.Waiting + queue.Unadmitted)
		for priority, count := range queue.Queued {
			gauge(out, depth, count, name, string(priority))
		}
	}
	gauge(out, demand, wanted)
	for state, count := range states {
		gauge(out, workers, count, string(state))
	}
	for _, status := range jobs.Statuses() {
		if !status.IsVerdict() {
			counter(out, unclaimed, ended[status], string(status))
		}
	}
	return nil
}

// fold sums the queues that have no worker, since a caller can give those any name.
func (c fleetCollector) fold(queues []fleet.Queue) map[string]fleet.Queue {
	var rest fleet.Queue
	byName := map[string]fleet.Queue{}
	for _, queue := range queues {
		if queue.Workers > 0 || c.served[queue.Sandbox] {
			byName[queue.Sandbox] = queue
			continue
		}
		rest.Waiting += queue.Waiting
		rest.Unadmitted += queue.Unadmitted
		rest.OldestSeconds = max(rest.OldestSeconds, queue.OldestSeconds)
	}
	byName[unserved] = rest
	return byName
}
