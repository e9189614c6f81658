package consumer_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
)

func TestASessionThatGoesWithItsWorkerIsRememberedAsALoss(t *testing.T) {
	r := newRig(t)
	first, job := r.worker(&fleettest.Pool{}, consumer.Config{}), inSession("rollout", "x")
	r.run(job)
	first.Abort()
	<-first.stopped
	r.worker(&fleettest.Pool{}, consumer.Config{})
	require.True(t, r.run(job).StateLost)

	losses := must(r.store.Losses(r.ctx))(t)
	require.Len(t, losses, 1)
	assert.Equal(t, []any{"worker_lost", first.id, job.Identity}, []any{losses[0].Why, losses[0].Worker, losses[0].Identity})
	history := must(r.store.History(r.ctx, losses[0].Key))(t)
	assert.Equal(t, losses, history.Endings)
	require.Len(t, history.Jobs, 2)
	assert.Equal(t, []bool{true, false}, []bool{history.Jobs[0].StateLost, history.Jobs[1].StateLost})
}
