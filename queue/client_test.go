package queue_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/queue"
)

var unserved = jobs.Job{Code: "pass", Sandbox: "unserved"}

func TestImportingTheClientDoesNotPullInDocker(t *testing.T) {
	for dependency := range strings.FieldsSeq(testenv.Output(t, "go", "list", "-deps", ".")) {
		assert.NotRegexp(t, "docker|moby", dependency)
	}
}

func TestRunCancelsItsJobWhenItsContextEnds(t *testing.T) {
	client, job := dial(t.Context()), unserved
	defer client.Close()
	job.ID = testenv.UniqueName()
	ctx, cancel := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() {
		_, err := client.Run(ctx, job)
		stopped <- err
	}()
	var ticket *queue.Ticket
	require.Eventually(t, func() bool {
		ticket, _ = client.Attach(t.Context(), job.ID)
		return ticket != nil
	}, time.Minute, 10*time.Millisecond)
	cancel()
	require.ErrorIs(t, <-stopped, context.Canceled)
	result, err := ticket.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, jobs.Cancelled, result.Status)
}

func TestCloseEndsWaitsButNotJobs(t *testing.T) {
	first, job := dial(t.Context()), unserved
	job.Batch = testenv.UniqueName()
	ticket, err := first.Submit(t.Context(), job, queue.OnOutput(func(jobs.Chunk) {}))
	require.NoError(t, err)
	require.NoError(t, first.Close())
	_, err = ticket.Wait(t.Context())
	require.ErrorIs(t, err, queue.ErrClosed)
	_, err = first.Submit(t.Context(), job)
	require.ErrorIs(t, err, queue.ErrClosed)

	second := dial(t.Context())
	defer second.Close()
	ticket, err = second.Attach(t.Context(), ticket.ID())
	require.NoError(t, err)
	require.NoError(t, second.CancelBatch(t.Context(), job.Batch))
	result, err := ticket.Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, jobs.Cancelled, result.Status)
}

func TestAnInvalidJobIsAResultNotAnError(t *testing.T) {
	client := dial(t.Context())
	defer client.Close()
	result, err := client.Run(t.Context(), jobs.Job{Code: "pass", Metadata: []byte("{")}, queue.OnOutput(func(jobs.Chunk) {}))
	require.NoError(t, err)
	assert.Equal(t, []any{jobs.Rejected, "metadata: is not JSON"}, []any{result.Status, result.Error})
}
