package service_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMaxBuildsHoldsOnEveryServer(t *testing.T) {
	t.Parallel()
	sites := queuedBuilds(t)
	caller := service.Caller{Tenant: "one-at-a-time", Quota: fleet.Quota{MaxBuilds: 1}}
	begin := func(caller service.Caller) <-chan error {
		ended := make(chan error, 1)
		go func() {
			_, _, err := sites[0].build(caller, service.BuildRequest{}, "")
			ended <- err
		}()
		return ended
	}
	// The servers share this process and its count, so the other's build is stood in for by its lock.
	unlock, err := sites[1].TryLock(t.Context(), caller, "build 0")
	require.NoError(t, err)
	waiting := begin(caller)
	require.NoError(t, testenv.Receive(t, begin(stranger)))
	assert.Never(t, func() bool { return len(waiting) > 0 }, 300*time.Millisecond, 10*time.Millisecond)
	unlock()
	require.NoError(t, testenv.Receive(t, waiting))
	require.NoError(t, testenv.Receive(t, begin(caller)))
}

func TestBuildsTakeTurnsAtTheirTenantsOnlySession(t *testing.T) {
	t.Parallel()
	sites := queuedBuilds(t)
	caller := service.Caller{Tenant: "one-session", Quota: fleet.Quota{MaxSessions: 1}}
	var building sync.WaitGroup
	for i, site := range sites {
		building.Go(func() {
			_, log, err := site.build(caller, service.BuildRequest{}, fmt.Sprint("RUN echo ", i))
			assert.NoError(t, err, log)
		})
	}
	building.Wait()
}
