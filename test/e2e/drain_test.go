package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
)

func TestAWorkerIsCordonedAndDrainedFromTheCommandLine(t *testing.T) {
	t.Parallel()
	s := queued(t)
	worker := s.worker()
	id := decode[[]fleet.Worker](t, s.enqueue("workers", "--json").stdout)[0].ID
	require.Zero(t, s.enqueue("sessions", "create", "kept", "--lifetime", "600").code)

	assert.Contains(t, s.enqueue("workers", "cordon", id).stderr, "is cordoned")
	assert.Contains(t, s.enqueue("workers").stdout, "cordoned")
	assert.Contains(t, s.enqueue("workers", "uncordon", id).stderr, "is ready")
	unknown := s.enqueue("workers", "drain", "nobody")
	assert.Equal(t, 1, unknown.code)
	assert.Contains(t, unknown.stderr, `"nobody": not found`)

	drained := s.enqueue("workers", "drain", id)
	assert.Zero(t, drained.code)
	assert.Contains(t, drained.stderr, "keep its engine: 1 sessions")
	stopped := worker.wait()
	assert.Zero(t, stopped.code)
	assert.Contains(t, stopped.stderr, "its files stay on this engine")

	worker = s.worker()
	worker.await(&worker.stderr, "resumed a session")
	assert.Zero(t, s.enqueue("sessions", "close", "kept").code)
}
