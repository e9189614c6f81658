package pool_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

type adjustment = func(*pool.Config, *sandbox.Definition)

func machineOf(image string) adjustment {
	return func(_ *pool.Config, d *sandbox.Definition) {
		*d = sandbox.DefaultMachine(d.Name)
		d.Image, d.Spares = image, new(0)
	}
}

func newMachines(t *testing.T, adjust ...adjustment) fixture {
	t.Helper()
	return newPool(t, "empty", append([]adjustment{machineOf(testenv.TaskImage(t, ""))}, adjust...)...)
}

func as(user string, job jobs.Job) jobs.Job {
	job.User = user
	return job
}

func TestAMachineIsItsImageAsItWasBuilt(t *testing.T) {
	t.Parallel()
	p := newPool(t, "empty", machineOf(testenv.TaskImage(t, "VOLUME /data\nUSER agent")))
	in := func(job jobs.Job) jobs.Job { return inSession("Task #1", job) }
	const who = `echo $(id -un) $HOME $PWD`

	t.Run("its user, folder, variables, /tmp and volumes", func(t *testing.T) {
		assert.Equal(t, "agent /home/agent /task\n/task/bin:/bin one 7\nbuilt\nseed\n",
			p.stdout(t, in(sh(who+"; echo $PATH $TASK $OMP_NUM_THREADS; cat /tmp/built /data/seed"))))
		assert.Equal(t, "agent /home/agent /task\n", p.stdout(t, sh(who)), "in execution scope too")
	})
	t.Run("a job names its user, who may be new", func(t *testing.T) {
		assert.Equal(t, "root /root /task\n", p.stdout(t, in(as("root", sh(who+"; echo new:x:1001:1001::/home/new:/bin/sh >> /etc/passwd")))))
		assert.Equal(t, "new /home/new /task\n", p.stdout(t, in(as("new", sh(who)))))
		assert.Contains(t, p.expect(t, jobs.Failed, in(as("new", sh("touch /etc/passwd")))).Stderr, "Permission denied")
		unknown := p.expect(t, jobs.Rejected, in(as("absent", sh("true"))))
		assert.Equal(t, []any{"user", false}, []any{unknown.ErrorField, unknown.Started})
	})
	t.Run("an absolute cwd is the job's folder, and a relative one is inside it", func(t *testing.T) {
		job := in(sh("pwd; echo more >> in; cp in out"))
		job.Cwd, job.Files, job.Collect = "/home/agent", map[string]string{"in": "text\n"}, []string{"out"}
		result := p.expect(t, jobs.Succeeded, job)
		assert.Equal(t, []any{"/home/agent\n", map[string]string{"out": "text\nmore\n"}}, []any{result.Stdout, result.Files})
		job.Cwd, job.Files, job.Collect = "sub", map[string]string{"sub/in": ""}, nil
		assert.Equal(t, "/task/sub\n", p.stdout(t, job))
		for _, job.Cwd = range []string{"/absent", "absent"} {
			assert.Equal(t, "cwd", p.expect(t, jobs.Rejected, job).ErrorField)
		}
	})
	t.Run("merged output keeps its order", func(t *testing.T) {
		job := in(sh("echo 1; echo 2 >&2; echo 3"))
		job.MergeOutput = true
		result := p.expect(t, jobs.Succeeded, job)
		assert.Equal(t, []string{"1\n2\n3\n", ""}, []string{result.Stdout, result.Stderr})
	})
	t.Run("its container is named after its session", func(t *testing.T) {
		id := p.Sessions()[0].Container
		testenv.Eventually(t, func(c *assert.CollectT) {
			described, err := p.Sandboxes()[0].DescribeContainer(t.Context(), id)
			assert.NoError(c, err)
			assert.Regexp(c, `^sandq-task-1-\w+$`, described.Name)
		})
	})
	t.Run("no snapshot lacks a volume", func(t *testing.T) {
		snapshot, err := p.SaveSnapshot(t.Context(), p.Sessions()[0].Key, 0)
		require.NoError(t, err)
		defer func() { assert.NoError(t, p.DeleteSnapshot(t.Context(), "", snapshot.ID)) }()
		p.stdout(t, create("copy", jobs.Lease{Snapshot: snapshot.ID}))
		assert.Equal(t, p.stdout(t, in(sh("cat /data/*"))), p.stdout(t, inSession("copy", sh("cat /data/*"))))
	})
}

func TestWhatRootCanDoInAMachine(t *testing.T) {
	t.Parallel()
	p := newPool(t, "empty", machineOf(testenv.Image(t, "tools")))
	for name, script := range map[string]string{
		"dpkg -i": `mkdir -p /pkg/DEBIAN /pkg/usr/bin; printf '#!/bin/sh\necho works\n' > /pkg/usr/bin/hello; chmod 755 /pkg/usr/bin/hello
			printf 'Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: test\n' > /pkg/DEBIAN/control
			dpkg-deb --build /pkg /tmp/hello.deb >&2; dpkg -i /tmp/hello.deb >&2; hello`,
		"useradd and su": `useradd --create-home dev; su dev -c 'touch ~/own; echo works'`,
		"pip install": `mkdir -p /wheel/a-1.dist-info; cd /wheel; echo 'print("works")' > a.py; touch a-1.dist-info/RECORD
			printf 'Metadata-Version: 2.1\nName: a\nVersion: 1\n' > a-1.dist-info/METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > a-1.dist-info/WHEEL
			python3 -m zipfile -c /tmp/a-1-py3-none-any.whl a.py a-1.dist-info; cd /; pip install --no-index /tmp/a-1-py3-none-any.whl >&2; python3 -c 'import a'`,
		"git commit, in another's repository": `git init -q /repo; chown -R daemon /repo; cd /repo; git commit -q --allow-empty -m works; git log --format=%s`,
	} {
		assert.Equal(t, "works\n", p.stdout(t, inSession("s", sh("set -e\n"+script))), name)
	}
	late := inSession("s", sh("su daemon -s /bin/sh -c 'echo; exec sleep 101'"))
	ticket, cancel := p.started(t, late)
	cancel()
	assert.Equal(t, jobs.Cancelled, ticket.Result().Status)
	assert.Equal(t, "0\n", p.stdout(t, inSession("s", sh(sleepers))), "another user's process ends with its job")
}

func TestWhatRootCannotDoInAMachine(t *testing.T) {
	t.Parallel()
	p := newMachines(t, func(_ *pool.Config, d *sandbox.Definition) { d.Budget.Memory, d.Budget.PIDs = 64*limits.MiB, 16 })
	in := func(script string) jobs.Job { return inSession("s", sh(script)) }
	assert.Equal(t, "CapPrm: 00000000880425fb CapBnd: 00000000880425fb NoNewPrivs: 0 Seccomp: 2 0 lo\n",
		p.stdout(t, in(`echo $(grep -E '^(CapPrm|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status) $(id -u) $(ls /sys/class/net | grep -v '^bonding')`)))
	for name, script := range map[string]string{
		"mount":                       "mount -t tmpfs none /data",
		"make a disk's device":        "mknod /tmp/disk b 7 0",
		"make another device":         "mknod /tmp/tun c 10 200",
		"make a namespace":            "unshare -U true",
		"change the network":          "ip link set lo mtu 1400",
		"change the host name":        "hostname other",
		"change its kernel settings":  "echo 1 > /proc/sys/net/ipv4/ip_forward",
		"raise a limit":               "ulimit -f unlimited",
		"change the supervisor":       "touch /.sandq/current/supervisor",
		"read the supervisor's state": "head -c 1 /proc/1/environ",
		"reach the worker's stream":   "readlink /proc/1/fd/1",
	} {
		result := p.expect(t, jobs.Failed, in(script))
		assert.NotContains(t, result.Stderr, "not found", name)
	}
	assert.Equal(t, "CapPrm:\t0000000000000000\n", p.stdout(t, as("agent", in("grep CapPrm /proc/self/status"))))
	assert.Equal(t, "alive\n", p.stdout(t, in("kill -KILL 1; kill -STOP 1; kill -SEGV 1; echo alive")))
	p.expect(t, jobs.OutOfMemory, in("exec dd if=/dev/zero of=/dev/null bs=100M count=1"))
	assert.Contains(t, p.expect(t, jobs.Failed, sh("for i in $(seq 30); do sleep 60 & done")).Stderr, "fork")
	assert.True(t, p.expect(t, jobs.Succeeded, in("true")).Sandbox.Reused)

	p.stdout(t, inBatch(sh("touch /left")))
	p.expect(t, jobs.Failed, inBatch(sh("test -e /left")))
}

func TestUsualToolsWorkInTheDefaultProfile(t *testing.T) {
	t.Parallel()
	p := newPool(t, "tools", func(_ *pool.Config, d *sandbox.Definition) {
		d.Workspace = &sandbox.Workspace{Path: t.TempDir()}
		testenv.Output(t, "git", "init", "--quiet", d.Workspace.Path+"/foreign")
	})
	in := func(job jobs.Job) jobs.Job { return inSession("s", job) }
	assert.Equal(t, "shell\nsandq\nown\n", p.stdout(t, in(sh(`set -e; "$SHELL" -c 'echo shell'; git -C foreign status >&2
		git init -q; git commit -q --allow-empty -m a; git config --global user.name own; git commit -q --allow-empty -m b; git log --reverse --format=%an`))))

	p.stdout(t, in(sh("echo 'echo old' > tool; chmod +x tool")))
	replace := in(sh("./tool"))
	replace.Files = map[string]string{"tool": "echo new"}
	assert.Equal(t, "new\n", p.stdout(t, replace), "an executable that is replaced stays one")

	merged := python("import os, sys; print(os.getcwd()); print(2, file=sys.stderr); print(3)")
	merged.Cwd, merged.MergeOutput = "/usr", true
	assert.Equal(t, "/usr\n2\n3\n", p.stdout(t, merged))
	assert.Equal(t, "user", p.expect(t, jobs.Rejected, as("root", sh("true"))).ErrorField)
}

func TestBelowTheFloorAnotherUsersProcessEndsWithItsJob(t *testing.T) {
	t.Parallel()
	p := newPool(t, "empty", func(_ *pool.Config, d *sandbox.Definition) {
		d.Image, d.Floor, d.User, d.CapAdd = testenv.TaskImage(t, ""), "off", "0", []string{"SETUID", "SETGID"}
	})
	ticket, cancel := p.started(t, inSession("s", sh("su agent -c 'echo; exec sleep 101' & wait")))
	cancel()
	assert.Equal(t, jobs.Cancelled, ticket.Result().Status)
	after := p.expect(t, jobs.Succeeded, inSession("s", sh(sleepers)))
	assert.Equal(t, []any{"0\n", true}, []any{after.Stdout, after.Sandbox.Reused})
}
