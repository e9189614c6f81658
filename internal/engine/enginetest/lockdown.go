package enginetest

import (
	"os"
	"path/filepath"
	"strconv"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

const describeLockdown = `
import ctypes, os, resource, stat
status = dict(line.split(":\t") for line in open("/proc/self/status").read().splitlines() if ":\t" in line)
print(status["CapBnd"], status["CapEff"], status["NoNewPrivs"], status["Seccomp"], resource.getrlimit(resource.RLIMIT_CORE))
print([name for name in sorted(os.listdir("/dev")) if stat.S_IFMT(os.lstat("/dev/" + name).st_mode) in (stat.S_IFCHR, stat.S_IFBLK)])
print([bool(os.statvfs(name).f_flag & os.ST_RDONLY) for name in ("/", "/proc/sys", "/sys", "/.sandq", "/tmp")])
print([open(name).read() for name in ("/proc/keys", "/proc/timer_list") if os.path.exists(name) and os.path.getsize(name) + len(open(name).read())])
libc = ctypes.CDLL(None, use_errno=True)
print(libc.personality(0x400000), ctypes.get_errno(), libc.unshare(0x10000000), ctypes.get_errno())
`

const lockdownAnswer = `0000000000000000 0000000000000000 1 2 (0, 0)
['full', 'null', 'random', 'tty', 'urandom', 'zero']
[True, True, True, True, False]
[]
-1 1 -1 1`

func isLockedDown(d *deployment) {
	c := d.start(d.worker(), engine.Request{})
	assert.Equal(d, lockdownAnswer, d.prints(c, python(supervisor.Python, describeLockdown)))
	assert.Equal(d, supervisor.Program, d.prints(c, shell("tr -d '\\0' </proc/1/cmdline")))
}

// tamper describes what only an owner can change, then changes all that it can. It prints what it could open.
const tamper = `
import contextlib, os, pty
pty.openpty(), open("/dev/null", "w"), open("/dev/stdout", "a")
for path in "/dev", "/dev/pts", "/dev/pts/ptmx", "/dev/mqueue", "/dev/shm", "/proc/net/tcp", "/sandq", "/tmp":
    print(path, os.stat(path).st_mode, os.listxattr(path))
    with contextlib.suppress(OSError):
        os.setxattr(path, "user.note", b"left")
    with contextlib.suppress(OSError):
        os.chmod(path, 0o500)
for path, mode in ("/dev/file", "w"), ("/proc/1/oom_score_adj", "w"), ("/proc/1/fd/0", "r"), ("/proc/1/mem", "r"):
    with contextlib.suppress(OSError):
        print("opened", open(path, mode))
`

func scrubs(d *deployment) {
	c := d.start(d.worker(), engine.Request{})
	var said [2]string
	for i := range said {
		step := python(supervisor.Python, tamper)
		step.Retain, step.Scrub = false, true
		step.Output = func(_ limits.Stream, data []byte) bool {
			said[i] += string(data)
			return true
		}
		exit, err := c.Run(d.Context(), step)
		require.NoError(d, err)
		require.True(d, exit.Code == 0 && exit.Clean, "%+v: %s", exit, said[i])
	}
	assert.Equal(d, said[0], said[1])
	assert.NotContains(d, said[0], "opened")
}

const countForks = `
import os, time
count = 0
try:
    while count < 100:
        if os.fork() == 0:
            time.sleep(300)
        count += 1
except OSError:
    print(count)
`

// withinBudget has 60% of the memory, and would have too much if shared pages counted twice.
const withinBudget = `
import os, subprocess, time
held = b"x" * (75 << 20)
for _ in range(3):
    if os.fork() == 0:
        time.sleep(0.3)
        os._exit(0)
for _ in range(20):
    subprocess.run(["true"])
print([os.wait()[1] for _ in range(3)])
`

func keepsToItsBudget(d *deployment) {
	w, budget := d.worker(), limits.Budget{Memory: 128 * limits.MiB, PIDs: 16}
	c, neighbour := d.start(w, engine.Request{Budget: budget}), d.start(w, engine.Request{Budget: budget})
	assert.Equal(d, "[0, 0, 0]", d.prints(c, python(supervisor.Python, withinBudget)))
	for _, hog := range []string{
		"held = b'x' * (200 << 20)",
		"held = b'x' * (90 << 20); open('/tmp/file', 'wb').write(memoryview(held)[:50 << 20])",
		"import os; fd = os.memfd_create('x'); [os.write(fd, bytes(1 << 20)) for _ in range(200)]",
	} {
		step := python(supervisor.Python, hog+"; import time; time.sleep(20)")
		step.Output = func(limits.Stream, []byte) bool { return true }
		exit, err := c.Run(d.Context(), step)
		require.NoError(d, err)
		assert.True(d, exit.OutOfMemory, "%s: %+v", hog, exit)
	}

	for _, each := range []*engine.Container{c, neighbour} {
		forks, err := strconv.Atoi(d.prints(each, python(supervisor.Python, countForks)))
		require.NoError(d, err)
		assert.InDelta(d, 13, forks, 2)
	}
}

func sharesAWorkspace(d *deployment) {
	folder := filepath.Join(d.TempDir(), "workspace")
	d.spec.Workspace = &engine.Workspace{Path: folder}
	w := d.worker()
	d.prints(d.start(w, engine.Request{Tenant: "acme"}), shell("echo secret >/workspace/file"))
	files, err := filepath.Glob(filepath.Join(folder, ".tenants", "acme-*", "file"))
	require.NoError(d, err)
	require.Len(d, files, 1)
	content, err := os.ReadFile(files[0])
	require.NoError(d, err)
	assert.Equal(d, "secret\n", string(content))
	for _, tenant := range []string{"", "other"} {
		assert.Empty(d, d.prints(d.start(w, engine.Request{Tenant: tenant}), shell("find /workspace -type f")))
	}

	d.spec.Workspace = &engine.Workspace{Path: folder, ReadOnly: true}
	reader := d.start(d.worker(), engine.Request{Tenant: "acme"})
	assert.Equal(d, "secret", d.prints(reader, shell("! touch /workspace/new 2>/dev/null && cat /workspace/file")))
}
