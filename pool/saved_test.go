package pool_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

var filesOnly = jobs.Pause{Memory: new(false)}

// inBothProfiles runs a test on machines, and on the default profile.
func inBothProfiles(t *testing.T, test func(_ *testing.T, open func(...adjustment) fixture)) {
	t.Run("machine", func(t *testing.T) {
		t.Parallel()
		test(t, func(adjust ...adjustment) fixture { return newMachines(t, adjust...) })
	})
	t.Run("default", func(t *testing.T) {
		t.Parallel()
		test(t, func(adjust ...adjustment) fixture { return newPool(t, "plain", adjust...) })
	})
}

func outliving(c *pool.Config, _ *sandbox.Definition) { c.SessionGrace = time.Minute }

// next makes a pool the one that follows f on its engine.
func (f fixture) next(c *pool.Config, _ *sandbox.Definition) {
	c.Host.Instance, c.SessionGrace = f.instance, time.Minute
}

func (f fixture) awaitSavedFiles(t *testing.T, count int) {
	t.Helper()
	testenv.Eventually(t, func(c *assert.CollectT) {
		all, err := f.Sandboxes()[0].Manifests(t.Context())
		assert.NoError(c, err)
		assert.Len(c, all, count)
	})
}

func (f fixture) awaitRecord(t *testing.T, name string, holds func(sessions.Record) bool) {
	t.Helper()
	testenv.Eventually(t, func(c *assert.CollectT) { assert.True(c, holds(f.Record(keyOf(name)))) })
}

func TestChangedSettingsRestoreASessionFromItsFiles(t *testing.T) {
	t.Parallel()
	inBothProfiles(t, func(t *testing.T, open func(...adjustment) fixture) {
		listing := func(_ *pool.Config, d *sandbox.Definition) {
			d.NetworkPolicy, d.AllowedHosts = jobs.NetworkAllowlist, []string{"a.invalid", "b.invalid"}
		}
		rules := jobs.Network{Policy: jobs.NetworkAllowlist, AllowedHosts: []string{"a.invalid"}}
		lease := jobs.Lease{
			LifetimeSeconds: 600, Environment: map[string]string{"OWN": "own"}, Labels: map[string]string{"run": "7"}, Network: &rules,
		}
		first := open(outliving, listing)
		first.stdout(t, create("s", lease))
		first.stdout(t, inSession("s", sh("echo kept | tee note ~/home /tmp/tmp; sleep 300 &")))
		left := first.Record(keyOf("s"))
		require.NoError(t, first.Close())

		second := open(first.next, listing, func(_ *pool.Config, d *sandbox.Definition) { d.Environment = map[string]string{"NEW": "new"} })
		require.NoError(t, second.Resume(t.Context(), left))
		now := second.Record(left.Key)
		assert.Equal(t, []any{sessions.Running, left.Epoch, left.Lease}, []any{now.State, now.Epoch, now.Lease})
		assert.True(t, second.expect(t, jobs.Succeeded, create("s", lease)).Sandbox.Reused, "it is the same session")
		check := needingState(inSession("s", sh("cat note ~/home /tmp/tmp; echo $OWN $NEW; "+sleepers)))
		for _, restored := range []bool{true, false} {
			result := second.expect(t, jobs.Succeeded, check)
			assert.Equal(t, "kept\nkept\nkept\nown new\n0\n", result.Stdout)
			assert.Equal(t, []bool{restored, false}, []bool{result.Sandbox.Restored, result.StateLost})
		}
		assert.Len(t, testenv.Containers(t, first.instance), 1)
		require.NoError(t, second.CloseSession(t.Context(), left.Key, pool.AnyEpoch))
		second.awaitSavedFiles(t, 0)
	})
}

func TestALateResumeLeavesTheNextSessionOfItsNameAlone(t *testing.T) {
	t.Parallel()
	otherSettings := func(_ *pool.Config, d *sandbox.Definition) { d.Environment = map[string]string{"NEW": "new"} }
	for name, settings := range map[string]adjustment{"container": outliving, "files": otherSettings} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			first := newPool(t, "plain", outliving)
			first.stdout(t, create("s", jobs.Lease{LifetimeSeconds: 600}))
			left := first.Record(keyOf("s"))
			require.NoError(t, first.Close())

			second := newPool(t, "plain", first.next, settings)
			second.stdout(t, create("s", jobs.Lease{LifetimeSeconds: 600}))
			second.stdout(t, inSession("s", sh("echo later > note")))
			require.NoError(t, second.Resume(t.Context(), left))

			assert.Equal(t, "later\n", second.stdout(t, inSession("s", sh("cat note"))))
			testenv.Eventually(t, func(c *assert.CollectT) {
				assert.NotContains(c, testenv.Containers(t, first.instance), left.Container)
			})
			second.awaitSavedFiles(t, 0)
			require.NoError(t, second.CloseSession(t.Context(), left.Key, pool.AnyEpoch))
		})
	}
}

func TestAPauseWithoutMemoryFreesTheRoomAndKeepsTheFiles(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts and saves several containers")
	}
	t.Parallel()
	inBothProfiles(t, func(t *testing.T, open func(...adjustment) fixture) {
		p := open(func(_ *pool.Config, d *sandbox.Definition) { d.MaxScopes = 1 })
		p.stdout(t, create("s", jobs.Lease{LifetimeSeconds: 7200}))
		p.stdout(t, inSession("s", sh("echo 1 > note; touch gone")))
		require.NoError(t, p.Pause(t.Context(), keyOf("s"), pool.AnyEpoch, filesOnly))
		assert.Empty(t, testenv.Containers(t, p.instance))
		assert.WithinDuration(t, time.Now().Add(24*time.Hour), p.Record(keyOf("s")).Lease.Expires, time.Minute)
		assert.Equal(t, "session", p.expect(t, jobs.Rejected, inSession("s", sh("true"))).ErrorField)

		p.stdout(t, create("other", jobs.Lease{}))
		resuming := p.Submit(t.Context(), needingState(create("s", jobs.Lease{})), pool.Options{})
		testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, 1, p.Stats().Sandboxes["default"].Waiting) })
		require.NoError(t, p.CloseSession(t.Context(), keyOf("other"), pool.AnyEpoch))
		require.Equal(t, jobs.Succeeded, resuming.Result().Status, resuming.Result().Error)
		assert.WithinDuration(t, time.Now().Add(2*time.Hour), p.Record(keyOf("s")).Lease.Expires, time.Minute)

		p.stdout(t, inSession("s", sh("echo 2 >> note; rm gone")))
		require.NoError(t, p.Save(t.Context(), keyOf("s"), pool.AnyEpoch))
		result := p.expect(t, jobs.Succeeded, inSession("s", sh("cat note; test ! -e gone")))
		assert.Equal(t, []any{"1\n2\n", true}, []any{result.Stdout, result.Sandbox.Restored})

		require.NoError(t, p.Pause(t.Context(), keyOf("s"), pool.AnyEpoch, jobs.Pause{Memory: new(false), LifetimeSeconds: 0.5}))
		p.awaitRecord(t, "s", func(r sessions.Record) bool { return r.Ending == sessions.ByExpiry })
		p.awaitSavedFiles(t, 0)
		assert.Equal(t, "require_state", p.expect(t, jobs.Rejected, inSession("s", sh("true"))).ErrorField)
	})
}

func TestAFrozenSessionGoesOnAfterwardsEvenInAnotherPool(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts and saves several containers")
	}
	t.Parallel()
	first := newMachines(t, outliving)
	// It notes each second in which it has run.
	first.stdout(t, inSession("s", sh("while :; do date +%s >> ticks; sleep 0.1; done >/dev/null 2>&1 & echo $! > pid")))
	require.NoError(t, first.Pause(t.Context(), keyOf("s"), pool.AnyEpoch, jobs.Pause{}))
	require.ErrorIs(t, first.Absence("", keyOf("s")), pool.ErrPaused)
	require.NoError(t, first.Extend(t.Context(), keyOf("s"), time.Now().Add(time.Hour)))
	left := first.Record(keyOf("s"))
	require.NoError(t, first.Close())

	second := newMachines(t, first.next)
	require.NoError(t, second.Resume(t.Context(), left))
	frozen := time.Now().Unix() + 1
	time.Sleep(time.Until(time.Unix(frozen+1, 0)))
	assert.Equal(t, "session", second.expect(t, jobs.Rejected, inSession("s", sh("true"))).ErrorField)
	second.stdout(t, needingState(create("s", jobs.Lease{})))
	result := second.expect(t, jobs.Succeeded, inSession("s", sh(fmt.Sprintf("kill -0 $(cat pid) && ! grep %d ticks", frozen))))
	assert.False(t, result.Sandbox.Restored)
	assert.Zero(t, second.Record(left.Key).Lease.Expires, "it had no lifetime before")

	require.NoError(t, second.Pause(t.Context(), left.Key, pool.AnyEpoch, jobs.Pause{}))
	require.NoError(t, second.Save(t.Context(), left.Key, pool.AnyEpoch))
	require.ErrorIs(t, second.Absence("", left.Key), pool.ErrPaused)
	second.stdout(t, needingState(create("s", jobs.Lease{})))
	assert.True(t, second.expect(t, jobs.Succeeded, inSession("s", sh("test -s ticks"))).Sandbox.Restored)

	require.NoError(t, second.Pause(t.Context(), left.Key, pool.AnyEpoch, jobs.Pause{LifetimeSeconds: 0.1}))
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, testenv.Containers(t, first.instance)) })
	second.awaitSavedFiles(t, 0)
}

func TestALeaseCanEndInAPauseWhichTheNextJobEnds(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts and saves several containers")
	}
	t.Parallel()
	p := newMachines(t)
	for name, how := range map[string]jobs.Pause{"frozen": {}, "saved": filesOnly} {
		job := inSession(name, sh("sleep 1; echo kept > note; sleep 300 &"))
		job.Lease = &jobs.Lease{LifetimeSeconds: 0.2, AutoPause: &how, AutoResume: true}
		p.stdout(t, job)
		p.awaitRecord(t, name, func(r sessions.Record) bool { return r.Paused && (r.Saved == "") == how.KeepsMemory() })
		_, err := p.Call(t.Context(), "", keyOf(name), wire.Request{Op: wire.OpRead}, nil)
		require.ErrorIs(t, err, pool.ErrPaused, "a follower does not resume it")
		want := map[string]string{"frozen": "kept\n1\n", "saved": "kept\n0\n"}[name]
		assert.Equal(t, want, p.stdout(t, inSession(name, sh("cat note; "+sleepers))))
		require.NoError(t, p.CloseSession(t.Context(), keyOf(name), pool.AnyEpoch))
	}
	p.awaitSavedFiles(t, 0)
}

func TestFilesAreFoundIfTheirWorkerDiedBeforeSayingThatItSavedThem(t *testing.T) {
	t.Parallel()
	first := newMachines(t, outliving)
	first.stdout(t, inSession("s", sh("echo kept > note")))
	known := first.Record(keyOf("s"))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.Error(t, first.Save(cancelled, known.Key, pool.AnyEpoch))
	assert.False(t, first.expect(t, jobs.Succeeded, inSession("s", sh("true"))).Sandbox.Restored, "a save that is cut changes nothing")
	require.NoError(t, first.Save(t.Context(), known.Key, pool.AnyEpoch))
	require.NoError(t, first.Close())

	second := newMachines(t, first.next)
	require.NoError(t, second.Resume(t.Context(), known))
	assert.Equal(t, "kept\n", second.stdout(t, inSession("s", sh("cat note"))))
	require.NoError(t, second.CloseSession(t.Context(), known.Key, pool.AnyEpoch))
}

func TestASaveHasEveryFileWhoseWriteWasAcknowledged(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("it writes for as long as a save waits")
	}
	p := newMachines(t)
	p.stdout(t, create("s", jobs.Lease{}))
	files := inside.Over(func(ctx context.Context, request wire.Request, input []byte) ([]byte, error) {
		return p.Call(ctx, "", keyOf("s"), request, input)
	}).Files("")
	saved, written := make(chan error, 1), 0
	for ; ; written++ {
		if _, err := files.Write(t.Context(), fmt.Sprint("/out/", written), strings.NewReader("x"), 0); err != nil {
			break
		}
		if written == 0 {
			go func() { saved <- p.Save(t.Context(), keyOf("s"), pool.AnyEpoch) }()
		}
	}
	require.Positive(t, written)
	require.NoError(t, <-saved)
	p.stdout(t, inSession("s", sh(fmt.Sprintf("cd /out; for i in $(seq 0 %d); do test -s $i || exit; done", written-1))))
}
