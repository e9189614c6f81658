package httpapi_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

const limited = "limited-secret"

// withQuota adds the token limited.
func withQuota(t *testing.T, quota fleet.Quota) option {
	return func(config *httpapi.Config) {
		require.NoError(t, config.Tokens.Add(limited, tokens.Grant{Name: "ci", Tenant: "limited", Quota: quota}))
	}
}

func overQuota(t *testing.T, r response, limit string) {
	t.Helper()
	assert.Equal(t, "token."+limit, refused(t, r, http.StatusTooManyRequests))
	assert.Empty(t, r.header.Get("Retry-After"))
}

// countStatuses sends so many requests at once.
func countStatuses(count int, send func(i int) response) map[int]int {
	var mu sync.Mutex
	var sending sync.WaitGroup
	statuses := map[int]int{}
	for i := range count {
		sending.Go(func() {
			status := send(i).status
			mu.Lock()
			defer mu.Unlock()
			statuses[status]++
		})
	}
	sending.Wait()
	return statuses
}

func TestMaxSessionsHoldsOnEveryServerAtOnce(t *testing.T) {
	t.Parallel()
	quota := withQuota(t, fleet.Quota{MaxSessions: 3})
	s := serveQueue(t, newPuppet(), quota)
	other, err := service.OpenQueue(t.Context(), store.Options{URL: s.redis.URL})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, other.Close()) })
	servers := []*testServer{s, serve(t, other, quota)}
	start := func(i int) response {
		return servers[i%2].do(limited, "POST /v1/jobs?wait=true", inSession(fmt.Sprint("s", i), object{"code": "x"}))
	}
	assert.Equal(t, map[int]int{http.StatusOK: 3, http.StatusTooManyRequests: 37}, countStatuses(40, start))

	held := s.sessions(limited, "")
	require.Len(t, held, 3)
	name := held[0].Identity.Session
	assert.True(t, s.run(t, limited, inSession(name, object{"code": "x"})).Sandbox.Reused, "those that it has go on")
	assert.Equal(t, jobs.Succeeded, s.run(t, limited, object{"code": "x"}).Status)
	assert.Equal(t, jobs.Succeeded, s.run(t, alice, inSession("s", object{"code": "x"})).Status)
	assert.Equal(t, jobs.Rejected, s.run(t, limited, inSession("new", object{"code": "x", "require_state": true})).Status)
	invocation := object{"code": "x", "scope": "invocation", "identity": object{"agent": "a", "user": "u", "session": name, "invocation": "i"}}
	overQuota(t, s.do(limited, "POST /v1/jobs", invocation), "max_sessions")

	// A Redis that has forgotten them learns them again.
	require.NoError(t, forget(t, s))
	testenv.Eventually(t, func(collect *assert.CollectT) { assert.Len(collect, s.sessions(limited, ""), 3) })
	overQuota(t, start(100), "max_sessions")

	require.Equal(t, http.StatusNoContent, s.do(limited, "DELETE /v1/sessions/a/u/"+name, nil).status)
	assert.Equal(t, http.StatusOK, start(101).status)
	overQuota(t, start(102), "max_sessions")
}

func forget(t *testing.T, s *testServer) error {
	client := s.queue.Store.NewClient()
	return errors.Join(client.FlushAll(t.Context()).Err(), client.Close())
}

func TestJobsThatWaitedForAWorkerKeepToMaxSessions(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, nil, withQuota(t, fleet.Quota{MaxSessions: 1}))
	for _, id := range []string{"first", "second"} {
		decode[jobStatus](t, s.do(limited, "POST /v1/jobs", inSession(id, object{"id": id, "code": "x"})), http.StatusAccepted)
	}
	background(t, consumer.New(s.queue.Store, newPuppet(), consumer.Config{DrainTime: time.Millisecond, DrainIdle: time.Millisecond}).Run)
	assert.Equal(t, jobs.Succeeded, decode[jobStatus](t, s.do(limited, "GET /v1/jobs/first?wait=true", nil), http.StatusOK).Status)
	second := decode[jobStatus](t, s.do(limited, "GET /v1/jobs/second?wait=true", nil), http.StatusOK)
	assert.False(t, second.Status.IsVerdict())
	assert.Contains(t, second.Result.Error, "max_sessions")
}

func TestABatchWorksThroughItsSessionsWithinMaxSessions(t *testing.T) {
	t.Parallel()
	workers := newPuppet()
	var most atomic.Int64
	workers.During = func(context.Context, jobs.Job, pool.Options) error {
		if open := int64(len(workers.Keys(false))); open > 3 {
			most.Store(open)
		}
		return nil
	}
	s := serveQueue(t, workers, withQuota(t, fleet.Quota{MaxSessions: 3}))
	s.run(t, limited, inSession("outside", object{"code": "x"}))
	var steps []object
	for i := range 16 {
		steps = append(steps, inSession(fmt.Sprint("s", i/2), object{"code": "x"}))
	}
	decode[fleet.Batch](t, s.do(limited, "POST /v1/batches?id=b", steps), http.StatusAccepted)
	for i, result := range allResults(t, s, limited, "b") {
		assert.Equal(t, []any{jobs.Succeeded, i%2 == 1}, []any{result.Status, result.Sandbox.Reused}, i)
	}
	assert.Zero(t, most.Load())

	// With no session of its own to close, a batch waits and says why.
	for i := 0; len(s.sessions(limited, "")) < 3; i++ {
		s.run(t, limited, inSession(fmt.Sprint("more", i), object{"code": "x"}))
	}
	decode[fleet.Batch](t, s.do(limited, "POST /v1/batches?id=c", []object{inSession("last", object{"code": "x"})}), http.StatusAccepted)
	testenv.Eventually(t, func(collect *assert.CollectT) {
		assert.Contains(collect, s.do(limited, "GET /v1/batches/c", nil).body, "max_sessions")
	})
	s.do(limited, "DELETE /v1/sessions/a/u/outside", nil)
	assert.Equal(t, jobs.Succeeded, allResults(t, s, limited, "c")[0].Status)
}

func TestEveryWayToStartASessionKeepsToMaxSessions(t *testing.T) {
	t.Parallel()
	onMachines(t, func(t *testing.T, s *testServer, image string) {
		statuses := countStatuses(8, func(i int) response {
			return s.do(limited, fmt.Sprint("PUT ", session, i), object{"image": image, "lifetime_seconds": 600})
		})
		require.Equal(t, map[int]int{http.StatusCreated: 1, http.StatusTooManyRequests: 7}, statuses)
		own := "/v1/sessions/a/u/" + s.sessions(limited, "")[0].Identity.Session
		assert.Equal(t, http.StatusOK, s.do(limited, "PUT "+own, nil).status, "a renewal")
		snapshot := decode[service.Snapshot](t, s.do(limited, "POST "+own+"/snapshots", nil), http.StatusCreated)
		defer s.do(limited, "DELETE /v1/snapshots/"+snapshot.ID, nil)

		overQuota(t, s.do(limited, "PUT "+session, object{"snapshot": snapshot.ID}), "max_sessions")
		overQuota(t, s.do(limited, "POST /v1/jobs?wait=true", shell("true")), "max_sessions")
		overQuota(t, s.do(limited, "PUT "+file("relative"), "x"), "max_sessions")
		overQuota(t, s.do(limited, "PUT "+file("/absolute"), "x"), "max_sessions")
		overQuota(t, s.do(limited, "POST /v1/images/build", withDockerfile(t, "FROM "+image+"\nRUN true")), "max_sessions")
		created := s.do("", "POST /sandboxes", object{}, "X-Api-Key", "e2b_"+limited)
		assert.Equal(t, http.StatusTooManyRequests, created.status)
		assert.Contains(t, created.body, "max_sessions")

		require.Equal(t, http.StatusOK, s.do(limited, "POST "+own+"/pause", object{"memory": false}).status)
		overQuota(t, s.do(limited, "PUT "+session, nil), "max_sessions")
		require.Equal(t, http.StatusOK, s.do(limited, "POST "+own+"/resume", nil).status)
		require.Equal(t, http.StatusNoContent, s.do(limited, "DELETE "+own, nil).status)
		refused(t, s.do(limited, "PUT "+session, object{"snapshot": "01234567-0123456789abcdef01234567"}), http.StatusUnprocessableEntity)
		assert.Equal(t, http.StatusCreated, s.do(limited, "PUT "+session, object{"image": image}).status, "one that failed to start does not count")
	}, withQuota(t, fleet.Quota{MaxSessions: 1}))
}

func TestSnapshotsAndTagsKeepToMaxSnapshotBytes(t *testing.T) {
	t.Parallel()
	const fill = "head -c 1000000 /dev/urandom > /filler"
	onMachines(t, func(t *testing.T, s *testServer, image string) {
		decode[fleet.Session](t, s.do(limited, "PUT "+session, object{"image": image}), http.StatusCreated)
		s.run(t, limited, shell(fill))
		statuses := countStatuses(3, func(int) response { return s.do(limited, "POST "+session+"/snapshots", nil) })
		require.Equal(t, map[int]int{http.StatusCreated: 1, http.StatusTooManyRequests: 2}, statuses)
		assert.InDelta(t, 1e6, int64(s.usage(limited).Stored.Snapshots), 2e5)
		assert.Zero(t, s.usage(alice).StoredBytes)

		dockerfile := withDockerfile(t, "FROM "+image+"\nRUN "+fill)
		overQuota(t, s.do(limited, "POST /v1/images/build?tag=t", dockerfile), "max_snapshot_bytes")
		assert.JSONEq(t, `{"tags": []}`, s.do(limited, "GET /v1/images/tags", nil).body)
		kept := decode[struct{ Snapshots []service.Snapshot }](t, s.do(limited, "GET /v1/snapshots", nil), http.StatusOK)
		require.Len(t, kept.Snapshots, 1)
		s.do(limited, "DELETE /v1/snapshots/"+kept.Snapshots[0].ID, nil)
		assert.Equal(t, http.StatusOK, s.do(limited, "POST /v1/images/build?tag=t", dockerfile).status)
		assert.Equal(t, http.StatusOK, s.do(limited, "POST /v1/images/build?tag=t&no_cache=true", dockerfile).status, "it replaces the other")
		overQuota(t, s.do(limited, "POST "+session+"/snapshots", nil), "max_snapshot_bytes")
		s.do(limited, "DELETE /v1/images/tags?tag=t", nil)
		assert.Zero(t, s.usage(limited).Stored.Snapshots)
	}, withQuota(t, fleet.Quota{MaxSnapshotBytes: 1_500_000}))
}

func TestATenantWithNoLimitsLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"queued", "embedded"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			definition := sandbox.DefaultMachine(jobs.DefaultSandbox)
			definition.Image, definition.Spares, definition.MaxScopes = testenv.Image(t, "plain"), new(0), 4
			definition.Budget.Memory = 64 * limits.MiB
			embedded, err := service.OpenEmbedded(t.Context(), &config.Config{Sandboxes: []sandbox.Definition{definition}},
				pool.Config{Concurrency: 2, Host: sandbox.Host{Instance: testenv.Instance(t)}})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, embedded.Close()) })
			_, err = embedded.Policy(t.Context(), jobs.DefaultSandbox)
			require.NoError(t, err)
			s := serve(t, embedded)
			if mode == "queued" {
				s = serveQueue(t, consumer.Over(embedded.Pool))
			}
			for i := range 3 {
				decode[fleet.Session](t, s.do(alice, fmt.Sprint("PUT ", session, i), nil), http.StatusCreated)
			}
			refused(t, s.do(alice, "PUT "+session, object{"timeout_seconds": 2}), http.StatusServiceUnavailable)
			waiting, _ := s.begin(alice, "PUT "+session, nil)
			decode[fleet.Session](t, s.do(bob, "PUT "+session, nil), http.StatusCreated)
			s.do(bob, "DELETE "+session, nil)
			assert.Empty(t, waiting)
			s.do(alice, "DELETE "+session+"0", nil)
			assert.Equal(t, http.StatusCreated, testenv.Receive(t, waiting).status)
		})
	}
}
