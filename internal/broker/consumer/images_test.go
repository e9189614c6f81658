package consumer_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

func TestAJobPrefersAWorkerWithItsImageButNotForEver(t *testing.T) {
	r, held := newRig(t), newStage()
	defer held.release()
	policies := policy(func(p *jobs.Policy) { p.AllowedImages = []string{"**"} })
	first := r.worker(&fleettest.Pool{Policies: policies, HasImages: []string{"x/one:latest"}, During: held.play}, consumer.Config{})
	second := r.worker(&fleettest.Pool{Policies: policies, HasImages: []string{"x/two:latest"}}, consumer.Config{})
	r.eventually("both have published", func() bool { return len(r.client().Keys(r.ctx, r.queue("images:*")).Val()) == 2 })

	for i := range 12 {
		job, want := jobs.Job{Code: "x", Image: "docker.io/x/one"}, first
		if i%2 == 1 {
			job = inSession(fmt.Sprint(i), "x")
			job.Image = "x/one"
		}
		if i%4 >= 2 {
			job.Image, want = "x/two:latest", second
		}
		assert.Equal(t, want.id, r.run(job).Sandbox.Worker, "job %d", i)
	}

	r.submit(jobs.Job{Code: "hold", Image: "x/one"})
	testenv.Receive(t, held.held)
	late := r.run(jobs.Job{Code: "x", Image: "x/one", TimeoutSeconds: 12})
	assert.Equal(t, []any{jobs.Succeeded, second.id}, []any{late.Status, late.Sandbox.Worker})
	assert.Greater(t, late.Timing.QueueMS, 2000.0, "it waited for the worker with the image first")
}
