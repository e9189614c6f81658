package chaos

import (
	"context"
	"math/rand/v2"
	"strings"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/testenv/loopback"
)

type fault struct {
	name   string
	strike func(d *deployment, victim int, random *rand.Rand)
}

// shuffled has each fault once for each cycle.
func shuffled(faults []fault, random *rand.Rand) (schedule []fault) {
	for range *cycles {
		for _, i := range random.Perm(len(faults)) {
			if strings.Contains(faults[i].name, *onlyFaults) {
				schedule = append(schedule, faults[i])
			}
		}
	}
	return schedule
}

func killWorker(d *deployment, victim int, _ *rand.Rand) {
	d.kill(victim)
	d.start(victim)
}

func drainWorker(d *deployment, victim int, _ *rand.Rand) {
	d.settle() // one that has only just started has no signal handler yet
	d.signal(victim, syscall.SIGTERM)
	assert.NoError(d.t, d.workers[victim].Wait())
	d.start(victim)
}

// freeze returns once the worker is taken for dead.
func (d *deployment) freeze(victim int) {
	d.settle()
	d.signal(victim, syscall.SIGSTOP)
	d.eventually("it is taken for dead", func(ctx context.Context) bool {
		sandbox, err := d.store.Sandbox(ctx, "")
		return err == nil && sandbox.Workers < len(d.workers)
	})
}

// pause sleeps for up to the given time.
func pause(random *rand.Rand, limit time.Duration) {
	time.Sleep(time.Duration(random.Int64N(int64(limit))))
}

func cutRepeatedly(link *loopback.Proxy, random *rand.Rand) {
	for range 20 {
		link.Cut()
		pause(random, 100*time.Millisecond)
	}
}

var jobFaults = []fault{
	{"kill a worker", killWorker},
	{"drain a worker", drainWorker},
	{"freeze a worker until it is taken for dead", func(d *deployment, victim int, _ *rand.Rand) {
		d.freeze(victim)
		d.signal(victim, syscall.SIGCONT)
	}},
	{"restart Redis, and kill a worker meanwhile", func(d *deployment, victim int, random *rand.Rand) {
		d.redis.Kill()
		d.kill(victim)
		pause(random, 3*time.Second)
		d.redis.Start()
		d.start(victim)
	}},
	{"pause the queues, and kill a worker meanwhile", func(d *deployment, victim int, _ *rand.Rand) {
		client := d.store.NewClient()
		defer func() { _ = client.Close() }()
		inspector := asynq.NewInspectorFromRedisClient(client)
		queues, err := inspector.Queues()
		require.NoError(d.t, err)
		dequeued := func() (count int) {
			for _, queue := range queues {
				if info, err := inspector.GetQueueInfo(queue); err == nil { // a dead worker's may be deleted
					count += info.Active + info.ProcessedTotal - info.FailedTotal
				}
			}
			return count
		}
		for _, queue := range queues {
			require.NoError(d.t, inspector.PauseQueue(queue))
		}
		before := dequeued()
		d.kill(victim)
		d.start(victim)
		d.settle()
		assert.LessOrEqual(d.t, dequeued(), before, "a paused queue gave out a task")
		for _, queue := range queues {
			require.NoError(d.t, inspector.UnpauseQueue(queue))
		}
	}},
	{"cut connections", func(d *deployment, _ int, random *rand.Rand) { cutRepeatedly(d.network, random) }},
	{"remove containers", func(d *deployment, _ int, random *rand.Rand) {
		containers := testenv.Containers(d.t, d.instance)
		random.Shuffle(len(containers), func(i, j int) { containers[i], containers[j] = containers[j], containers[i] })
		// One may have gone by itself.
		_ = testenv.RemoveContainers(containers[:min(len(containers), 4)]...)
	}},
}
