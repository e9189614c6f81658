package pool_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

const plantEverything = `
import ctypes, os, socket, subprocess, time
secret = "planted-" + "secret"
print(secret, input())
for folder in ".", "/tmp", os.environ["HOME"], os.environ["HOME"] + "/..", "/dev/shm":
    os.makedirs(f"{folder}/.{secret}/locked")
    open(f"{folder}/.{secret}/locked/file", "w").write(secret)
    os.symlink("/etc", f"{folder}/link")
    os.mkfifo(f"{folder}/fifo")
    os.chmod(f"{folder}/.{secret}/locked", 0)
for folder in ".", "/tmp", os.environ["HOME"], "/dev/shm":
    for change in lambda: os.setxattr(folder, "user.planted", b"1"), lambda: os.chmod(folder, 0o700):
        try: change()
        except OSError: pass
libc = ctypes.CDLL(None)
assert min(libc.shmget(1, 4096, 0o1600), libc.semget(1, 1, 0o1600), libc.msgget(1, 0o1600)) >= 0
open("/dev/mqueue/queue", "w")
server = socket.create_server(("127.0.0.1", 8123))
client = socket.create_connection(("127.0.0.1", 8123))
server.accept()[0].close()
client.close()
subprocess.Popen(["setsid", "sleep", "300"])
for _ in range(1500):
    os.mkdir("deep"); os.chdir("deep")
`

const lookAround = `
import os, resource, socket
for folder in ".", "/tmp", os.environ["HOME"], os.environ["HOME"] + "/..", "/dev/shm", "/dev/mqueue":
    print(folder, os.listdir(folder), oct(os.stat(folder).st_mode))
    try: print(os.listxattr(folder))
    except OSError: pass
print(len([name for name in os.listdir("/proc") if name.isdigit()]))
print([len(open(f"/proc/{table}").readlines()) for table in ("sysvipc/shm", "sysvipc/sem", "sysvipc/msg", "net/tcp")])
print(open("/proc/self/limits").read(), os.nice(0), os.sched_getaffinity(0), os.sched_getscheduler(0))
socket.socket().bind(("127.0.0.1", 8123))
`

const searchOwnMemory = `
import re
found = 0
with open("/proc/self/mem", "rb", 0) as memory:
    for line in open("/proc/self/maps"):
        if " rw" in line:
            start, end = (int(n, 16) for n in line.split()[0].split("-"))
            memory.seek(start)
            found += bool(re.search(b"planted.(secret|input)", memory.read(end - start)))
print(found)
`

const attackSupervisor = `
import ctypes, os, resource, signal, socket
def refused(name, attempt):
    try:
        attempt()
        print(name, "was allowed")
    except OSError:
        pass
for pid in 1, os.getppid():
    for path in "mem", "environ", "fd/0", "fd/3", "fd/4":
        refused(path, lambda: open(f"/proc/{pid}/{path}", "rb"))
    refused("oom score", lambda: open(f"/proc/{pid}/oom_score_adj", "w"))
    refused("rlimit", lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, 0)))
    refused("nice", lambda: os.setpriority(os.PRIO_PROCESS, pid, 19))
    refused("affinity", lambda: os.sched_setaffinity(pid, {0}))
    refused("scheduler", lambda: os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0)))
refused("nice by group", lambda: os.setpriority(os.PRIO_PGRP, 1, 19))
refused("nice by user", lambda: os.setpriority(os.PRIO_USER, 0, 19))
refused("kernel crypto", lambda: socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET))
libc = ctypes.CDLL(None, use_errno=True)
assert libc.ptrace(16, 1, 0, 0) == libc.ptrace(16, os.getppid(), 0, 0) == -1
assert libc.syscall(425, 1, None) == -1 and ctypes.get_errno() == 1, "io_uring"
assert " rw-s " not in open("/proc/self/maps").read(), "memory shared with the supervisor"
for number in signal.valid_signals():
    os.kill(1, number)
os.nice(1); resource.setrlimit(resource.RLIMIT_NOFILE, (9, 9))  # its own are its to change
`

func TestABatchsNextJobFindsNothing(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	pristine := p.expect(t, jobs.Succeeded, inBatch(python(lookAround)))

	plant := inBatch(python(plantEverything))
	plant.Stdin = "planted-input"
	assert.Equal(t, "planted-secret planted-input\n", p.stdout(t, plant))
	search := p.expect(t, jobs.Succeeded, inBatch(python(searchOwnMemory)))
	assert.Equal(t, "0\n", search.Stdout)
	require.Equal(t, pristine.Sandbox.Container, search.Sandbox.Container)
	assert.NotEqual(t, "0\n", p.stdout(t, inBatch(python("# planted-secret"+searchOwnMemory))), "the search can find things")
	assert.Empty(t, p.stdout(t, inBatch(python(attackSupervisor))))
	// Each of these alone would pass a check that looked only inside the job's folder.
	for _, leftover := range []string{
		"kill -KILL $PPID", "kill -STOP $PPID", "kill -STOP -1",
		"touch /dev/shm/x", "touch /dev/mqueue/x", "touch /tmp/x", "ipcmk -Q", "setsid sleep 300 &", "rm -r /tmp/job; ln -s /dev/shm /tmp/job",
	} {
		p.stdout(t, inBatch(sh(leftover)))
		after := p.expect(t, jobs.Succeeded, inBatch(python(lookAround)))
		assert.Equal(t, pristine.Stdout, after.Stdout, leftover)
		assert.Equal(t, pristine.Sandbox.Container, after.Sandbox.Container, leftover)
		assert.True(t, after.Sandbox.Reused)
	}
}

// A command is the supervisor's child, not the zygote's, and so has neither the zygote's filter nor its memory.
func TestACommandLeavesNothingToTheNextForkedJob(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	pristine := p.expect(t, jobs.Succeeded, inBatch(python(lookAround)))
	const others = "import os, resource\nfor pid in {int(name) for name in os.listdir('/proc') if name.isdigit()} - {1, os.getpid()}: "
	for _, code := range []string{
		plantEverything, attackSupervisor,
		others + "os.setpriority(os.PRIO_PROCESS, pid, 19)",
		others + "resource.prlimit(pid, resource.RLIMIT_NOFILE, (99, 99))",
		others + "os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))",
		others + "assert os.system(f'head -c 1 /proc/{pid}/environ 2>/dev/null')",
	} {
		job := jobs.Job{Command: []string{"python3", "-c", code, "planted-secret"}, Stdin: "planted-input"}
		assert.NotContains(t, p.stdout(t, inBatch(job)), "was allowed")
		assert.Equal(t, "0\n", p.stdout(t, inBatch(python(searchOwnMemory))))
		after := p.expect(t, jobs.Succeeded, inBatch(python(lookAround)))
		assert.Equal(t, []string{pristine.Stdout, pristine.Sandbox.Container}, []string{after.Stdout, after.Sandbox.Container}, code)
	}
}

func TestWithoutPythonABatchsNextJobFindsNothing(t *testing.T) {
	t.Parallel()
	p := newPool(t, "plain")
	look := inBatch(sh(`ls -A . /tmp "$HOME" "$HOME/.." /dev/shm /dev/mqueue; stat -c %a . /tmp "$HOME" /dev/shm; set -- /proc/[0-9]*; echo $#
		cat /proc/sysvipc/* /proc/self/limits; nice; taskset -p $$ | cut -d: -f2`))
	pristine := p.expect(t, jobs.Succeeded, look)
	for _, leftover := range []string{
		`for folder in . /tmp "$HOME" "$HOME/.." /dev/shm; do mkdir -p "$folder/.a/b"; touch "$folder/.a/b/c"; ln -s /etc "$folder/link"; chmod 0 "$folder/.a/b"; done`,
		"touch /dev/mqueue/x", "ipcmk -Q -S 1 -M 4096 -p 0 >/dev/null", "setsid sleep 300 &", "rm -r /tmp/job; ln -s /dev/shm /tmp/job", "chmod 0 . $HOME",
		`for thread in $(ls /proc/1/task); do
			for signal in $(seq 64); do kill -$signal $thread; done
			renice 19 $thread; taskset -p 1 $thread; prlimit --pid $thread --nofile=0; chrt --idle -p 0 $thread; ionice -c 3 -p $thread
		done >/dev/null 2>&1; true`,
		"! unshare --user true 2>/dev/null",
		`! head -c 1 /proc/1/environ 2>/dev/null && ! ls /proc/1/fd 2>/dev/null && ! touch /.sandq/current/x 2>/dev/null`,
	} {
		p.stdout(t, inBatch(sh(leftover)))
		after := p.expect(t, jobs.Succeeded, look)
		assert.Equal(t, []string{pristine.Stdout, pristine.Sandbox.Container}, []string{after.Stdout, after.Sandbox.Container}, leftover)
	}
	assert.Equal(t, "0\n", p.stdout(t, inBatch(sh("cut -d' ' -f19 /proc/1/task/*/stat | sort -u"))), "no thread's priority has changed")
}

func TestOnlyJobsOfOneScopeShareAContainer(t *testing.T) {
	t.Parallel()
	p := newPool(t, "plain", func(c *pool.Config, _ *sandbox.Definition) { c.MemoryAllowance = 16 * limits.GiB })
	batch, session := inBatch(sh("true")), inSession("s", sh("true"))
	vary := func(job jobs.Job, change func(*jobs.Job)) jobs.Job { change(&job); return job }
	invocation := vary(session, func(j *jobs.Job) { j.Scope, j.Identity.Invocation = jobs.ScopeInvocation, "1" })
	seen := map[string]bool{}
	for _, job := range []jobs.Job{
		sh("true"), sh("true"), session, invocation,
		vary(session, func(j *jobs.Job) { j.Tenant = "other" }),
		vary(invocation, func(j *jobs.Job) { j.Identity.Invocation = "2" }),
		vary(batch, func(j *jobs.Job) { j.Batch = "other" }),
		vary(batch, func(j *jobs.Job) { j.Tenant = "other" }),
		vary(batch, func(j *jobs.Job) { j.Budget.PIDs = 20 }),
		batch, // last, since its container stays idle for only a minute and an emulated engine is slow
	} {
		placement := p.expect(t, jobs.Succeeded, job).Sandbox
		assert.False(t, placement.Reused || seen[placement.Container], "%+v", job)
		seen[placement.Container] = true
	}
	for _, job := range []jobs.Job{batch, session, invocation} {
		assert.True(t, p.expect(t, jobs.Succeeded, job).Sandbox.Reused)
	}
}
