package consumer_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

func TestAFullQueueRefusesClearlyAndKeepsWhatItAccepted(t *testing.T) {
	r, s := newRig(t), newStage()
	r.worker(&fleettest.Pool{During: s.play}, consumer.Config{Limits: store.Limits{MaxQueuedJobs: 3, MaxQueuedBytes: limits.MiB}})
	_, err := r.producer.Submit(r.ctx, jobs.Job{Code: strings.Repeat("#", 1<<20)}, producer.Options{})
	require.ErrorContains(t, err, "limit of 1MiB")

	list := append([]jobs.Job{{ID: "invalid"}}, numbered(5, jobs.Job{Code: "hold"})...)
	tickets, err := r.producer.SubmitAll(r.ctx, list, producer.Options{})
	require.ErrorIs(t, err, fleet.ErrQueueFull)
	require.ErrorContains(t, err, "limit of 3 jobs")
	require.Len(t, tickets, 4)
	s.release()
	assert.Equal(t, []jobs.Status{jobs.Rejected, jobs.Succeeded}, []jobs.Status{r.wait(tickets[0]).Status, r.wait(tickets[3]).Status})
	assert.Equal(t, jobs.Succeeded, r.run(list[4]).Status)
}

func TestAdmissionLeavesRedisRoomForResults(t *testing.T) {
	r := newRig(t, "--maxmemory", "24mb")
	tickets, err := r.producer.SubmitAll(r.ctx, numbered(100, jobs.Job{Code: strings.Repeat("#", 300<<10)}), producer.Options{})
	require.ErrorIs(t, err, fleet.ErrQueueFull)
	require.NotEmpty(t, tickets)
	r.worker(&fleettest.Pool{}, consumer.Config{})
	for _, ticket := range tickets {
		assert.Equal(t, jobs.Succeeded, r.wait(ticket).Status)
	}
}

func TestARunningJobFinishesInARedisThatIsOutOfMemoryAndTheRestWait(t *testing.T) {
	r, s := newRig(t), newStage()
	r.worker(&fleettest.Pool{During: s.play}, consumer.Config{})
	list := []jobs.Job{{Code: "hold"}, {Code: "plain"}, inSession("s", "session"), {Code: "brief", TimeoutSeconds: 4}}
	tickets := must(r.producer.SubmitAll(r.ctx, list, producer.Options{}))(t)
	testenv.Receive(t, s.held)
	require.NoError(t, r.client().ConfigSet(r.ctx, "maxmemory", "1").Err())
	_, err := r.producer.Submit(r.ctx, jobs.Job{Code: "more"}, producer.Options{})
	require.ErrorIs(t, err, fleet.ErrQueueFull)
	s.release()
	assert.Equal(t, jobs.Succeeded, r.wait(tickets[0]).Status)
	brief := r.wait(tickets[3])
	assert.Equal(t, jobs.Expired, brief.Status)
	assert.Contains(t, brief.Error, "waiting for room in Redis")

	require.NoError(t, r.client().ConfigSet(r.ctx, "maxmemory", "0").Err())
	assert.Equal(t, []jobs.Status{jobs.Succeeded, jobs.Succeeded}, []jobs.Status{r.wait(tickets[1]).Status, r.wait(tickets[2]).Status})
}

func TestWorkersWaitForRoomForResults(t *testing.T) {
	r := newRig(t, "--maxmemory", "24mb")
	tickets := must(r.producer.SubmitAll(r.ctx, numbered(60, jobs.Job{Code: "x"}), producer.Options{}))(t)
	var finished atomic.Int64
	// A slot that waits for its result to be stored keeps the overshoot to one result.
	stored := make(chan struct{}, len(tickets))
	r.worker(&fleettest.Pool{Stdout: strings.Repeat("#", 1e6), Scrub: func() { <-stored }},
		consumer.Config{OnResult: func(jobs.Result) { finished.Add(1); stored <- struct{}{} }})
	r.eventually("Redis fills", func() bool { return finished.Load() >= 10 })
	time.Sleep(time.Second)
	assert.Less(t, finished.Load(), int64(24))
	for _, ticket := range tickets {
		assert.Len(t, r.wait(ticket).Stdout, 1e6)
		ticket.Saved()
	}
}

func TestTheNewestWorkersLimitsOutlastAnOlderOnesStop(t *testing.T) {
	r := newRig(t)
	old := r.worker(&fleettest.Pool{}, consumer.Config{Limits: store.Limits{MaxQueuedJobs: 1}})
	time.Sleep(2 * time.Millisecond)
	r.worker(&fleettest.Pool{}, consumer.Config{Limits: store.Limits{MaxQueuedJobs: 3}})
	old.drain()
	testenv.Receive(t, old.stopped)
	_, err := r.producer.SubmitAll(r.ctx, numbered(4, jobs.Job{Code: "x", Sandbox: "unserved"}), producer.Options{})
	require.ErrorContains(t, err, "limit of 3 jobs")
}

func TestMadeUpSandboxesAreSummedNotListed(t *testing.T) {
	r := newRig(t)
	r.worker(&fleettest.Pool{}, consumer.Config{})
	var entries []*store.Entry
	for i, job := range numbered(5000, jobs.Job{Code: "x"}) {
		job.ID, job.Sandbox = job.Code, fmt.Sprint("s", i)
		entries = append(entries, must(store.NewEntry(job, false))(t))
	}
	for len(entries) > 0 {
		entries = entries[len(must(r.store.Submit(r.ctx, store.Submission{}, entries))(t)):]
	}
	queues, waiting := must(r.store.Queues(r.ctx))(t), 0
	for _, queue := range queues {
		waiting += queue.Waiting
	}
	assert.Equal(t, []any{102, 5000, "default", 1}, []any{len(queues), waiting, queues[0].Sandbox, queues[0].Workers})
}

func TestManyParkedJobsAreRoutedInChunksAndInOrder(t *testing.T) {
	testenv.Heavy(t, "a thousand jobs in a row")
	r, s := newRig(t), newStage()
	list := numbered(1000, inSession("s", "step"))
	must(r.producer.SubmitAll(r.ctx, list, producer.Options{}))(t)
	member := r.store.Member(store.Membership{ID: "w", Liveness: never, Offers: (&fleettest.Pool{}).Offers()})
	require.NoError(t, member.Join(r.ctx, &fleet.Worker{ID: "w", State: fleet.Ready}, ""))
	assert.GreaterOrEqual(t, r.client().LLen(r.ctx, r.queue("parked:default")).Val(), int64(500), "joining routed them all")
	last := r.submit(inSession("s", "last"))
	require.NoError(t, member.Leave(r.ctx, ""))

	r.worker(&fleettest.Pool{During: s.play}, consumer.Config{})
	r.wait(last)
	for i, code := range s.order()[:len(list)] {
		require.Equal(t, list[i].Code, code)
	}
}

func TestATenantsLimitHoldsAcrossServers(t *testing.T) {
	r := newRig(t)
	limited := producer.Options{MaxInFlight: 5}
	var accepted atomic.Int64
	var servers sync.WaitGroup
	for range 4 {
		p := r.newProducer(r.store)
		servers.Go(func() {
			for range 10 {
				if _, err := p.Submit(r.ctx, jobs.Job{Tenant: "t", Code: "x"}, limited); err == nil {
					accepted.Add(1)
				} else {
					assert.ErrorIs(t, err, fleet.ErrTenantLimit)
				}
			}
		})
	}
	servers.Wait()
	assert.EqualValues(t, 5, accepted.Load())
	last := must(r.producer.Submit(r.ctx, jobs.Job{Tenant: "other", Code: "x"}, limited))(t)
	r.worker(&fleettest.Pool{}, consumer.Config{})
	r.wait(last)
	r.eventually("the tenant's results are stored too", func() bool { return len(must(r.store.RecentJobs(r.ctx))(t)) == 6 })
	must(r.producer.SubmitAll(r.ctx, numbered(5, jobs.Job{Tenant: "t", Code: "x"}), limited))(t)
}

func TestResultsGoAfterTheirTTL(t *testing.T) {
	r := newRig(t)
	r.worker(&fleettest.Pool{}, consumer.Config{Limits: store.Limits{ResultTTL: quick}})
	r.run(jobs.Job{ID: "brief", Code: "x"})
	r.eventually("it is gone", func() bool {
		_, err := r.store.Job(r.ctx, fleet.JobRef("", "brief"))
		return errors.Is(err, fleet.ErrNotFound)
	})
}

func TestOperatorsSeeWorkersAndWhatTheyHaveDone(t *testing.T) {
	r := newRig(t)
	r.run(jobs.Job{Code: "x", TimeoutSeconds: 0.1})
	w := r.worker(&fleettest.Pool{Slots: 3}, consumer.Config{Version: "1.2.3"})
	for _, ticket := range must(r.producer.SubmitAll(r.ctx, numbered(450, jobs.Job{Code: "x"}), producer.Options{}))(t) {
		r.wait(ticket)
	}
	r.run(jobs.Job{ID: "last", Tenant: "t", Code: "print(1)"})

	worker := must(r.store.Workers(r.ctx))(t)[0]
	assert.Equal(t, []any{w.id, "1.2.3", fleet.Ready, 3}, []any{worker.ID, worker.Version, worker.State, worker.Slots})
	recent := must(r.store.RecentJobs(r.ctx))(t)
	assert.Len(t, recent, 200)
	assert.Equal(t, []any{"last", "t", w.id}, []any{recent[0].ID, recent[0].Tenant, recent[0].Worker})
	assert.WithinDuration(t, time.Now(), recent[0].Finished, patience)
	assert.Equal(t, "print(1)", must(r.store.Job(r.ctx, recent[0].Ref))(t).Job.Code)

	counts := map[jobs.Status]int{}
	for _, sample := range must(r.store.Samples(r.ctx, 5*time.Minute))(t) {
		for status, count := range sample.Statuses {
			counts[status] += count
			assert.True(t, 1 <= sample.P50MS && sample.P50MS <= sample.P99MS, sample)
		}
	}
	assert.Equal(t, map[jobs.Status]int{jobs.Succeeded: 451, jobs.Expired: 1}, counts)
	assert.Equal(t, map[jobs.Status]int{jobs.Expired: 1}, must(r.store.Unclaimed(r.ctx))(t))

	require.ErrorContains(t, r.store.Callee(w.id, 0).Call(r.ctx, "dance", nil, nil), `does not know the request "dance"`)
	require.ErrorIs(t, r.store.Callee("nobody", 0).Call(r.ctx, "dance", nil, nil), fleet.ErrNoWorker)
}
