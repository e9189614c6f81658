package chaos

import (
	"context"
	"math/rand/v2"
	"os/exec"
	"syscall"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

type fault struct {
	name   string
	strike func(d *deployment, victim int, random *rand.Rand)
}

var faults = []fault{
	{"kill a worker", func(d *deployment, victim int, _ *rand.Rand) {
		d.kill(victim)
		d.start(victim)
	}},
	{"stop a worker", func(d *deployment, victim int, _ *rand.Rand) {
		d.settle() // one that has only just started has no signal handler yet
		d.signal(victim, syscall.SIGTERM)
		assert.NoError(d.t, d.workers[victim].Wait())
		d.start(victim)
	}},
	{"pause a worker until it is taken for dead", func(d *deployment, victim int, _ *rand.Rand) {
		d.settle()
		d.signal(victim, syscall.SIGSTOP)
		d.eventually("it is taken for dead", func(ctx context.Context) bool {
			sandbox, err := d.store.Sandbox(ctx, "")
			return err == nil && sandbox.Workers < len(d.workers)
		})
		d.signal(victim, syscall.SIGCONT)
	}},
	{"restart Redis, and kill a worker meanwhile", func(d *deployment, victim int, random *rand.Rand) {
		d.redis.Kill()
		d.kill(victim)
		time.Sleep(time.Duration(random.IntN(3000)) * time.Millisecond)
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
	{"cut connections", func(d *deployment, _ int, random *rand.Rand) {
		for range 20 {
			d.network.Cut()
			time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		}
	}},
	{"remove containers", func(d *deployment, _ int, random *rand.Rand) {
		containers := testenv.Containers(d.t, d.instance)
		random.Shuffle(len(containers), func(i, j int) { containers[i], containers[j] = containers[j], containers[i] })
		// One may have gone by itself.
		_ = exec.Command("docker", append([]string{"rm", "--force"}, containers[:min(len(containers), 4)]...)...).Run()
	}},
}
