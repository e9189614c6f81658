package httpapi_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

func (s *testServer) usage(token string) fleet.Usage {
	return decode[fleet.Usage](s.t, s.do(token, "GET /v1/usage", nil), http.StatusOK)
}

func TestUsageCountsJobsAndIdleSessionsForTheirTenantAlone(t *testing.T) {
	t.Parallel()
	onMachines(t, func(t *testing.T, s *testServer, image string) {
		const spin = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"
		result := s.run(t, alice, object{"language": "sh", "code": spin, "image": image})
		require.Equal(t, jobs.Succeeded, result.Status, result.Error)
		s.run(t, alice, object{"code": "x", "image": "not-allowed"})
		first := s.usage(alice)
		assert.Equal(t, int64(1), first.Jobs)
		assert.InDelta(t, result.Usage.CPUMS/1000, first.CPUSeconds, 1e-6)
		assert.Positive(t, first.CPUSeconds*first.MemoryByteSeconds)
		require.Len(t, first.Days, 1)
		assert.Equal(t, first.Spent, first.Days[0].Spent)

		// A background process is no job, and its session goes on holding memory.
		decode[fleet.Session](t, s.do(bob, "PUT "+session, object{"image": image}), http.StatusCreated)
		// The shell is killed once it has used a second of processor time.
		command := []string{"sh", "-c", "ulimit -t 1; while :; do :; done"}
		decode[object](t, s.do(bob, "POST "+session+"/processes", object{"id": "p", "command": command}), http.StatusCreated)
		decode[object](t, s.do(bob, "GET "+session+"/processes/p?wait=true", nil), http.StatusOK)
		testenv.Eventually(t, func(collect *assert.CollectT) { assert.InDelta(collect, 1.3, s.usage(bob).CPUSeconds, 0.5) })
		idle := s.usage(bob)
		testenv.Eventually(t, func(collect *assert.CollectT) {
			assert.Greater(collect, s.usage(bob).MemoryByteSeconds, idle.MemoryByteSeconds)
		})
		assert.Equal(t, []any{"bob", int64(0), 1, false}, []any{idle.Tenant, idle.Jobs, idle.Sessions, idle.Incomplete})
		assert.Equal(t, first, s.usage(alice))
		assert.Zero(t, s.usage(operator).Spent)
		assert.Equal(t, "query.days", refused(t, s.do(alice, fmt.Sprint("GET /v1/usage?days=", fleet.UsageDays+1), nil), http.StatusUnprocessableEntity))
	})
}

func TestUsageHasBatchesAndLimitsAndCountsARepeatOnce(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, newPuppet())
	for range 2 {
		s.run(t, narrow, object{"id": "once", "code": "x"})
	}
	s.do(narrow, "POST /v1/batches?id=b", `[{"code":"x"},{"code":"y"}]`)
	allResults(t, s, narrow, "b")
	usage := s.usage(narrow)
	assert.Equal(t, int64(3), usage.Jobs)
	assert.Equal(t, decode[fleet.Batch](t, s.do(narrow, "GET /v1/batches/b", nil), http.StatusOK).StoredBytes, usage.StoredBytes)
	assert.Positive(t, usage.Stored.Batches)
	assert.Contains(t, s.do(narrow, "GET /v1/usage", nil).body, `"limits":{"max_in_flight":1}`)

	// A worker that lost Redis's answer sends the same again.
	member := s.queue.Store.Member(store.Membership{ID: "w"})
	for _, number := range []int{0, 0, 1} {
		require.NoError(t, member.Spend(t.Context(), number, fleet.Spending{"bob": {CPUSeconds: 1.5}}))
	}
	assert.InDelta(t, 3, s.usage(bob).CPUSeconds, 1e-9)
}
