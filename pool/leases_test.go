package pool_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func create(name string, lease jobs.Lease) jobs.Job {
	return inSession(name, jobs.Job{StartOnly: true, Lease: &lease})
}

func keyOf(name string) string {
	return new(inSession(name, jobs.Job{Sandbox: jobs.DefaultSandbox})).ScopeKey()
}

func needingState(job jobs.Job) jobs.Job {
	job.RequireState = true
	return job
}

func TestALeasedSessionIsNeverEvictedAndTheNewcomerWaitsWithoutASlot(t *testing.T) {
	t.Parallel()
	p := newPool(t, "plain", slots(1), func(_ *pool.Config, d *sandbox.Definition) { d.MaxScopes = 1 })
	p.stdout(t, inSession("evictable", sh("true")))
	p.stdout(t, create("first", jobs.Lease{Environment: map[string]string{"API_KEY": "value", "B": "b"}}))

	impatient := inSession("unleased", sh("true"))
	impatient.TimeoutSeconds = 0.3
	assert.Contains(t, p.expect(t, jobs.Expired, impatient).Error, "waited for room")
	second := p.Submit(t.Context(), create("second", jobs.Lease{}), pool.Options{})
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, 1, p.Stats().Sandboxes["default"].Waiting) })
	assert.Equal(t, "value\n", p.stdout(t, inSession("first", sh("echo $API_KEY"))))
	for _, other := range []map[string]string{{"API_KEY": "other", "B": "b"}, {"KEY": "value", "B": "b"}, {"B": "b"}} {
		assert.Equal(t, "lease.environment", p.expect(t, jobs.Rejected, create("first", jobs.Lease{Environment: other})).ErrorField)
	}
	p.stdout(t, create("first", jobs.Lease{Environment: map[string]string{"API_KEY": "value", "B": "b"}}))

	require.NoError(t, p.CloseSession(t.Context(), keyOf("first"), pool.AnyEpoch))
	assert.Equal(t, []any{jobs.Succeeded, false}, []any{second.Result().Status, second.Result().Sandbox.Reused})
}

func TestALeasesEndRemovesItsSessionAndStopsItsJob(t *testing.T) {
	t.Parallel()
	p := newPool(t, "plain")
	for _, name := range []string{"idle", "busy"} {
		p.stdout(t, create(name, jobs.Lease{Labels: map[string]string{"run": name}}))
	}
	running, _ := p.started(t, inSession("busy", sh("echo; sleep 300")))
	for _, name := range []string{"idle", "busy"} {
		require.NoError(t, p.Extend(t.Context(), keyOf(name), time.Now().Add(200*time.Millisecond)))
		assert.Equal(t, map[string]string{"run": name}, p.Record(keyOf(name)).Lease.Labels)
	}
	assert.Equal(t, jobs.Error, running.Result().Status)
	assert.Contains(t, running.Result().Error, "lease ended")
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, testenv.Containers(t, p.instance)) })
	assert.EqualValues(t, 2, p.Stats().Sandboxes["default"].Endings[sessions.ByExpiry])
	require.ErrorIs(t, p.Extend(t.Context(), keyOf("idle"), time.Now().Add(time.Minute)), pool.ErrNoSession)

	for range 2 {
		assert.Equal(t, "require_state", p.expect(t, jobs.Rejected, inSession("idle", sh("true"))).ErrorField, "no job finds it empty")
	}
	p.stdout(t, create("idle", jobs.Lease{}))
	p.stdout(t, needingState(inSession("idle", sh("true"))))
}

func TestThirtySessionsOfAGibibyteFitInThree(t *testing.T) {
	t.Parallel()
	p := newPool(t, "empty", func(c *pool.Config, d *sandbox.Definition) {
		d.Image, d.MaxScopes, d.Budget.Memory, c.MemoryAllowance = testenv.TaskImage(t, ""), 40, limits.GiB, 3*limits.GiB
	})
	count := 30
	if testing.Short() {
		count = 6
	}
	for _, step := range []string{"echo %d > edit", "test $(cat edit) = %d"} {
		var tickets []*pool.Ticket
		for i := range count {
			tickets = append(tickets, p.Submit(t.Context(), inSession(fmt.Sprint(i), sh(fmt.Sprintf(step, i))), pool.Options{}))
		}
		for _, ticket := range tickets {
			<-ticket.Freed()
			require.Equal(t, jobs.Succeeded, ticket.Result().Status, ticket.Result().Error+ticket.Result().Stderr)
		}
	}
	idle := p.Stats().MemoryPromised
	assert.Less(t, idle, limits.Bytes(count)*32*limits.MiB)
	p.stdout(t, inSession("0", sh("(sleep 0.5; dd if=/dev/zero bs=100M count=1 | sleep 300) &")))
	testenv.Eventually(t, func(c *assert.CollectT) {
		assert.Greater(c, p.Stats().MemoryPromised, idle+90*limits.MiB, "a background process's growth is seen")
	})
}

func TestAnEvictionIsLoggedAndReportedUntilAJobHasSeenIt(t *testing.T) {
	t.Parallel()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = log.Close() })
	p := newPool(t, "plain", func(c *pool.Config, d *sandbox.Definition) {
		d.MaxScopes, c.Logger = 1, slog.New(slog.NewTextHandler(log, nil))
	})
	upload := func(name string) jobs.Job {
		return inSession(name, jobs.Job{StartOnly: true, Files: map[string]string{"file": name}})
	}
	assert.False(t, p.expect(t, jobs.Succeeded, inSession("a", sh("true"))).StateLost)
	p.stdout(t, inSession("b", sh("true")))
	assert.Regexp(t, `WARN msg="evicted a session.* session=a `, testenv.Output(t, "cat", log.Name()))
	assert.EqualValues(t, 1, p.Stats().Sandboxes["default"].Endings[sessions.ByEviction])

	p.stdout(t, upload("a"))
	assert.Equal(t, "require_state", p.expect(t, jobs.Rejected, needingState(inSession("a", sh("true")))).ErrorField)
	assert.Equal(t, "a", p.stdout(t, needingState(inSession("a", sh("cat file")))))

	p.stdout(t, upload("b"))
	assert.True(t, p.expect(t, jobs.Succeeded, inSession("b", sh("true"))).StateLost)
	assert.False(t, p.expect(t, jobs.Succeeded, inSession("b", sh("true"))).StateLost)

	p.expect(t, jobs.Rejected, needingState(inSession("a", sh("true"))))
	p.stdout(t, upload("a"))
	p.stdout(t, needingState(inSession("a", sh("true"))))
}

func TestSessionsStartFromASnapshotOfFiles(t *testing.T) {
	t.Parallel()
	p := newMachines(t, func(_ *pool.Config, d *sandbox.Definition) {
		d.AllowedImages, d.Environment = []string{"**"}, map[string]string{"OPERATORS": "secret"}
	})
	source := create("source", jobs.Lease{Environment: map[string]string{"A": "source", "B": "source"}})
	source.Budget.Memory = 100 * limits.MiB
	p.stdout(t, source)
	p.stdout(t, inSession("source", sh("echo saved > /tmp/note; rm /tmp/built; sleep 300 &")))
	snapshot, err := p.SaveSnapshot(t.Context(), keyOf("source"), 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.DeleteSnapshot(context.Background(), "", snapshot.ID) })
	assert.WithinDuration(t, time.Now().Add(24*time.Hour), snapshot.Expires, time.Hour)
	tag := "sandq-snapshot:" + snapshot.ID
	stored := strings.Join(testenv.SnapshotParts(t, p.instance), "\n")
	assert.Contains(t, stored, "TASK=one")
	assert.NotContains(t, stored, "secret")
	assert.Equal(t, "1\n", p.stdout(t, inSession("source", sh("echo later > /tmp/note; "+sleepers))))

	fork := jobs.Lease{Snapshot: snapshot.ID, Environment: map[string]string{"B": "own"}}
	for _, name := range []string{"one", "two"} {
		p.stdout(t, create(name, fork))
		assert.Equal(t, "note saved /task source own secret one 104857600\n0\n", p.stdout(t, inSession(name, sh(
			"echo $(ls /tmp | grep -v job) $(cat /tmp/note) $PWD $A $B $OPERATORS $TASK $SANDQ_MEMORY_BYTES; echo changed > /tmp/note; "+sleepers))))
	}

	t.Run("no other tenant reaches it", func(t *testing.T) {
		stranger, byName := create("fork", fork), sh("cat /tmp/note")
		stranger.Tenant, byName.Tenant, byName.Image = "stranger", "stranger", tag
		assert.Equal(t, "lease.snapshot", p.expect(t, jobs.Rejected, stranger).ErrorField)
		assert.Equal(t, "image", p.expect(t, jobs.Rejected, byName).ErrorField)
		require.ErrorIs(t, p.DeleteSnapshot(t.Context(), "stranger", snapshot.ID), sandbox.ErrNoSnapshot)
		listed, err := p.Snapshots(t.Context(), "stranger")
		require.NoError(t, err)
		assert.Empty(t, listed)
	})
	t.Run("one that is deleted or has expired starts no more, and leaves the disk", func(t *testing.T) {
		brief, err := p.SaveSnapshot(t.Context(), keyOf("source"), 0.001)
		require.NoError(t, err)
		listed, err := p.Snapshots(t.Context(), "")
		require.NoError(t, err)
		require.Len(t, listed, 1)
		require.NoError(t, p.DeleteSnapshot(t.Context(), "", listed[0].ID))
		for _, id := range []string{snapshot.ID, brief.ID} {
			p.expect(t, jobs.Rejected, create("three", jobs.Lease{Snapshot: id}))
		}
		assert.Equal(t, "changed\n", p.stdout(t, inSession("one", sh("cat /tmp/note"))))
		for _, scope := range p.Sessions() {
			require.NoError(t, p.CloseSession(t.Context(), scope.Key, pool.AnyEpoch))
		}
		testenv.Eventually(t, func(c *assert.CollectT) {
			assert.NoError(c, p.Sandboxes()[0].ExpireSnapshots(t.Context()))
			assert.Empty(c, testenv.SnapshotParts(t, p.instance))
		})
	})
}

func TestASnapshotPastTheDiskLimitIsRefusedAndItsSessionLives(t *testing.T) {
	t.Parallel()
	p := newMachines(t, func(c *pool.Config, _ *sandbox.Definition) { c.Host.ImageDisk = 16 * limits.MiB })
	save := func() (string, error) {
		snapshot, err := p.SaveSnapshot(t.Context(), keyOf("source"), 0)
		t.Cleanup(func() { _ = p.DeleteSnapshot(context.Background(), "", snapshot.ID) })
		return snapshot.ID, err
	}
	p.stdout(t, create("source", jobs.Lease{}))
	p.stdout(t, inSession("source", sh("head -c 10000000 /dev/urandom > /tmp/large")))
	first, err := save()
	require.NoError(t, err)

	_, err = save()
	require.ErrorIs(t, err, sandbox.ErrDiskFull)
	assert.Equal(t, "10000000\n", p.stdout(t, inSession("source", sh("wc -c < /tmp/large"))))

	require.NoError(t, p.DeleteSnapshot(t.Context(), "", first))
	_, err = save()
	require.NoError(t, err, "deleting a snapshot frees its room")
}

func TestAnotherPoolResumesASessionWithItsServicesAndProxy(t *testing.T) {
	t.Parallel()
	resumable := func(c *pool.Config, d *sandbox.Definition) {
		c.SessionGrace, d.NetworkPolicy, d.AllowedHosts = time.Minute, jobs.NetworkAllowlist, []string{"listed.invalid"}
		d.Services = []sandbox.Service{{Name: "web", Image: d.Image, Command: []string{"python3", "-m", "http.server"}}}
	}
	first := newPool(t, "python", resumable)
	first.stdout(t, create("s", jobs.Lease{}))
	cell := inSession("s", python("import subprocess; x = 41; subprocess.Popen(['sleep', '300']); open('note', 'w').write('kept')"))
	cell.Stateful = true
	first.stdout(t, cell)
	left := first.Sessions()[0].Record
	require.NoError(t, first.Close())

	same := func(c *pool.Config, _ *sandbox.Definition) { c.Host.Instance = first.instance }
	second := newPool(t, "python", resumable, same)
	_, err := second.Sandboxes()[0].Reap(t.Context(), func(string) bool { return false })
	require.NoError(t, err)
	require.NoError(t, second.Resume(t.Context(), left))
	assert.Equal(t, left.Lease, second.Sessions()[0].Lease)
	assert.Equal(t, "kept1\n", second.stdout(t, inSession("s", sh("cat note; "+sleepers))))
	cell.Code = `
import time, urllib.request
def status(url):
    while True:
        try: return urllib.request.urlopen(url).status
        except urllib.error.HTTPError as refusal: return refusal.code
        except OSError: time.sleep(0.1)
print(x + 1, status("http://web:8000"), status("http://unlisted.invalid"))`
	assert.Equal(t, "42 200 403\n", second.stdout(t, cell))
	require.NoError(t, second.Close())

	changed := newPool(t, "python", same)
	require.NoError(t, changed.Resume(t.Context(), left))
	result := changed.expect(t, jobs.Succeeded, inSession("s", sh("cat note; echo $HTTP_PROXY; "+sleepers)))
	assert.Equal(t, "kept\n0\n", result.Stdout, "it keeps its files, but not a network that the sandbox no longer grants")
	assert.True(t, result.Sandbox.Restored)
	assert.Len(t, testenv.Containers(t, first.instance), 1, "its service has gone too")
	require.NoError(t, changed.CloseSession(t.Context(), left.Key, pool.AnyEpoch))
	assert.Empty(t, testenv.Containers(t, first.instance))
}
