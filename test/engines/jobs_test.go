//go:build engines

package engines

import (
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

const listWritableFolders = `
import os
mounts = {line.split()[1] for line in open("/proc/mounts") if line.split()[2] not in ("proc", "cgroup", "cgroup2", "mqueue")}
print(*sorted(mount for mount in mounts | {"/var/tmp", "/run"} if os.path.isdir(mount) and os.access(mount, os.W_OK)))`

const countForks = `
import os, time
for count in range(40):
    try:
        if os.fork() == 0:
            time.sleep(300)
    except BlockingIOError:
        break
print(count)`

const lookAround = `
import os
print([os.listdir(folder) for folder in (".", "/tmp", os.environ["HOME"], "/dev/shm")])
print(sum(name.isdigit() for name in os.listdir("/proc")))`

func TestTheEngineIsTheOneMeant(t *testing.T) {
	s, err := sandbox.Dial(t.Context(), definition(t), sandbox.Host{})
	require.NoError(t, err)
	defer s.Close()
	if setup != "" {
		assert.Equal(t, setup == "podman", s.Engine().Product == "Podman")
		assert.Equal(t, setup == "rootless" || setup == "oci-user", s.Engine().Rootless)
		assert.Equal(t, strings.HasPrefix(setup, "oci"), s.Definition().Engine == sandbox.EngineOCI)
		assert.Equal(t, "2", s.Engine().CgroupVersion)
	}
}

func TestABatchIsLockedDownAndGetsItsVerdicts(t *testing.T) {
	p := newPool(t, definition(t))
	pristine := p.expect(t, jobs.Succeeded, inBatch("python", lookAround))
	inScope := inBatch
	if onGVisor() { // where each job of a batch would wait for a new container
		inScope = inSession
	}

	t.Run("no privilege", func(t *testing.T) {
		status := p.stdout(t, inScope("sh", "cat /proc/self/status"))
		assert.Contains(t, status, "Uid:\t65534\t65534")
		assert.Contains(t, status, "CapBnd:\t0000000000000000")
		assert.Equal(t, onGVisor(), strings.Contains(p.stdout(t, inScope("sh", "uname -v")), "Jan 10 15:06:54 PST 2016"), "gVisor's kernel has a fixed date")
		if !onGVisor() { // whose own kernel is the filter
			assert.Contains(t, status, "NoNewPrivs:\t1")
			assert.Contains(t, p.expect(t, jobs.Failed, inScope("sh", "unshare --user chroot / true")).Stderr, "not permitted", "the engine's filter")
		}
	})
	t.Run("only bounded folders to write in", func(t *testing.T) {
		assert.Equal(t, "/dev/shm "+path.Dir(supervisor.HomeFolder)+" /tmp", p.stdout(t, inScope("python", listWritableFolders)))
		filled := p.expect(t, jobs.Failed, inScope("sh", `for folder in /tmp "$HOME" /dev/shm; do head -c 3M /dev/zero >"$folder/fill" || { rm "$folder/fill"; false; }; done`))
		assert.Equal(t, 3, strings.Count(filled.Stderr, "No space left"), filled.Stderr)
	})
	t.Run("pids", func(t *testing.T) {
		forks, err := strconv.Atoi(p.stdout(t, inBatch("python", countForks)))
		require.NoError(t, err)
		assert.InDelta(t, 14, forks, 2)
	})
	t.Run("verdicts", func(t *testing.T) {
		assert.Equal(t, 137, *p.expect(t, jobs.Failed, inScope("sh", "exit 137")).ExitCode)
		assert.Equal(t, "SIGSEGV", p.expect(t, jobs.Failed, inScope("sh", "kill -SEGV $$")).Signal)
		assert.Contains(t, p.expect(t, jobs.Failed, inScope("python", "1/0")).Stderr, "ZeroDivisionError")
		endless := inScope("sh", "sleep 300")
		endless.RunTimeoutSeconds = 0.5
		p.expect(t, jobs.TimedOut, endless)
		p.expect(t, jobs.OutputLimitExceeded, inScope("sh", "yes"))
	})
	t.Run("the next job finds nothing", func(t *testing.T) {
		p.stdout(t, inBatch("sh", `touch left /tmp/left "$HOME/left" /dev/shm/left; setsid sleep 300 &`))
		after := p.expect(t, jobs.Succeeded, inBatch("python", lookAround))
		assert.Equal(t, pristine.Stdout, after.Stdout)
		assert.Equal(t, !onGVisor(), after.Sandbox.Reused, "only a supervisor that jobs cannot reach is trusted to scrub")
	})
	t.Run("the supervisor's streams", func(t *testing.T) {
		assert.Equal(t, onGVisor(), p.stdout(t, inScope("sh", "(: >/proc/1/fd/1) 2>/dev/null && echo open; true")) == "open")
	})
	t.Run("memory", func(t *testing.T) {
		p.expect(t, jobs.Succeeded, inScope("python", `x = b"a" * (48 << 20)`))
		p.expect(t, jobs.OutOfMemory, inScope("python", `x = b"a" * (256 << 20)`))
	})
}

func TestASessionKeepsItsStateAndWritesItsWorkspace(t *testing.T) {
	d, folder := definition(t), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "in"), []byte("from the host"), 0o644))
	d.Workspace = &sandbox.Workspace{Path: folder}
	p := newPool(t, d)
	assert.Equal(t, "from the host", p.stdout(t, inSession("sh", "cat in; echo from the job >out; echo kept >/tmp/note")))
	assert.Equal(t, "kept", p.stdout(t, inSession("sh", "cat /tmp/note")))
	cell := inSession("python", "answer = 6 * 7")
	cell.Stateful = true
	p.stdout(t, cell)
	cell.Code = "print(answer)"
	assert.Equal(t, "42", p.stdout(t, cell))

	written, err := os.ReadFile(filepath.Join(folder, "out"))
	require.NoError(t, err)
	assert.Equal(t, "from the job\n", string(written))
	if setup == "rootless" {
		d.User = "1000"
		assert.Contains(t, refusal(t, d), "remove the sandbox's user setting")
	}
}

func TestAnImageWithNoShellRunsACommand(t *testing.T) {
	d := definition(t)
	d.Image = testenv.Image(t, "empty")
	assert.Equal(t, "hello", newPool(t, d).stdout(t, jobs.Job{Command: []string{"/busybox", "cat"}, Stdin: "hello"}))
}

func TestARuntimeThatTheEngineWouldIgnoreIsRefused(t *testing.T) {
	d, want := definition(t), `no runtime "kata"`
	if d.Runtime = "kata"; setup == "podman" { // which lists it, installed or not
		want = "Podman ignores runtime"
	}
	if testenv.Engine() == sandbox.EngineOCI {
		want = "there is no kata"
	}
	assert.Contains(t, refusal(t, d), want)
}
