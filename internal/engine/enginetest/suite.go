// Package enginetest defines what any engine must do. An engine's own tests call [Run].
package enginetest

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Subject is the engine under test.
type Subject struct {
	// Dial connects to the engine, over a line of its own.
	Dial func(t *testing.T, spec engine.Spec, host engine.Host) (engine.Engine, Line)
	// Image has Python and a shell.
	Image string
	// OnlyRoot is set for an engine that has no user for jobs but their container's root.
	OnlyRoot bool
	// Containers lists all that the instance has on the engine.
	Containers func(t testing.TB, instance string) []string
	// Kill ends a container from outside.
	Kill func(t *testing.T, id string)
}

// Line is all that joins a worker to its engine and its containers. A loopback.Proxy is one.
type Line interface {
	Partition()
	CutAfter(bytes int)
	Freeze()
	Heal()
}

// Run runs the suite. The tests of an optional part are skipped if the engine lacks it.
func Run(t *testing.T, subject Subject) {
	for name, test := range map[string]func(*deployment){
		"a container runs steps with only loopback, and its removal leaves nothing": runsAndIsRemoved,
		"a container that is not kept ends with its stream":                         endsWithItsStream,
		"a machine's files are measured, and saved in snapshots":                    savesSnapshots,
		"a kept container is attached again until the engine says it has gone":      isAttachedAgain,
		"a cut in the middle of a frame harms no process":                           survivesHalfAFrame,
		"a frozen owner holds up neither output nor a removal":                      outlastsAFrozenFlood,
		"a former owner can do nothing":                                             fencesOff,
		"a kept container ends by itself only with no stream and no lease":          keepsItsLease,
		"a job has no privilege, and sees nothing of the host":                      isLockedDown,
		"a job is held to its memory and its pids":                                  keepsToItsBudget,
		"a workspace is shared with the host, and not among tenants":                sharesAWorkspace,
		"services are reached by name, shown to operators and removed":              runsServices,
		"a service that fails says why, and leaves nothing":                         explainsAFailedService,
		"Python is started ahead only while steps use it":                           startsPythonOnDemand,
		"a scrub undoes all that a job can change":                                  scrubs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			image := engine.ImageSource{Image: subject.Image}
			spec := engine.Spec{
				Name: "test", Image: image, Network: engine.Network{Policy: jobs.NetworkNone},
			}
			test(&deployment{T: t, Subject: subject, spec: spec, instance: testenv.Instance(t)})
		})
	}
}

// deployment is one test's instance.
type deployment struct {
	*testing.T
	Subject
	spec     engine.Spec
	instance string
}

type worker struct {
	engine.Engine
	Line
}

func (d *deployment) worker(hostVariables ...string) worker {
	host := engine.Host{Instance: d.instance, Worker: testenv.UniqueName(), Logger: slog.New(slog.DiscardHandler)}
	e, line := d.Dial(d.T, d.spec, host)
	d.Cleanup(func() { assert.NoError(d, e.Close()) })
	require.NoError(d, e.Enforceable())
	_, err := e.Prepare(d.Context(), hostVariables, nil)
	require.NoError(d, err)
	return worker{e, line}
}

func (d *deployment) start(w worker, r engine.Request) *engine.Container {
	r.Budget = r.Budget.Or(limits.DefaultMachineBudget())
	c, err := w.Start(d.Context(), r)
	require.NoError(d, err)
	d.removeLast(w, c)
	return c
}

func (d *deployment) removeLast(w worker, c *engine.Container) {
	d.Cleanup(func() {
		w.Heal()
		assert.NoError(d, c.Remove())
	})
}

func (d *deployment) jobsUser() string {
	if d.OnlyRoot {
		return "0"
	}
	return "65534"
}

func shell(script string) supervisor.Step {
	return supervisor.Step{Argv: []string{"sh", "-c", script}, Retain: true}
}

func python(mode supervisor.Mode, source string) supervisor.Step {
	return supervisor.Step{
		Mode: mode, Argv: []string{"python3", "{file}"}, Source: []byte(source), SourceName: "main.py", Retain: true,
	}
}

// prints runs a step that must succeed and lose no state, and returns its trimmed output.
func (d *deployment) prints(c *engine.Container, step supervisor.Step) string {
	d.Helper()
	var output strings.Builder
	step.Output = func(_ limits.Stream, data []byte) bool {
		output.Write(data)
		return true
	}
	ctx, cancel := context.WithTimeout(d.Context(), testenv.Patience)
	defer cancel()
	exit, err := c.Run(ctx, step)
	require.NoError(d, err)
	succeeded := exit.Cause == supervisor.Exited && exit.Code == 0 && exit.Signal == 0 && !exit.StateLost
	require.True(d, succeeded, "%+v: %.2000s", exit, output.String())
	return strings.TrimSpace(output.String())
}

// begin returns once a script has printed something. Its step's error arrives on the channel.
func (d *deployment) begin(c *engine.Container, script string) <-chan error {
	printed, ended := make(chan struct{}, 1), make(chan error, 1)
	step := shell(script)
	step.Live = true
	step.Output = func(limits.Stream, []byte) bool {
		select {
		case printed <- struct{}{}:
		default:
		}
		return true
	}
	go func() {
		_, err := c.Run(d.Context(), step)
		ended <- err
	}()
	testenv.Receive(d.T, printed)
	return ended
}

func (d *deployment) awaitState(c *engine.Container, want engine.State) {
	d.Helper()
	testenv.Eventually(d.T, func(t *assert.CollectT) { assert.Equal(t, want, c.State()) })
}

func (d *deployment) awaitNothingLeft() {
	d.Helper()
	testenv.Eventually(d.T, func(t *assert.CollectT) { assert.Empty(t, d.Containers(d, d.instance)) })
}

const onlyLoopback = `
import socket
server = socket.create_server(("127.0.0.1", 0))
for name in "localhost", socket.gethostname():
    socket.socket().connect((name, server.getsockname()[1]))
    print(name, socket.getaddrinfo(name, 1, socket.AF_INET)[0][4][0])
print(open("/etc/hostname").read().strip(), [name for _, name in socket.if_nameindex() if name.startswith(("lo", "e"))])
`

const loopbackAnswer = "localhost 127.0.0.1\nsandbox 127.0.0.1\nsandbox ['lo']"

func runsAndIsRemoved(d *deployment) {
	w := d.worker()
	require.NoError(d, w.Ping(d.Context()))
	c := d.start(w, engine.Request{Environment: engine.JoinEnvironment(map[string]string{"KEY": "value"})})
	assert.Equal(d, loopbackAnswer, d.prints(c, python(supervisor.Python, onlyLoopback)))
	assert.Equal(d, d.jobsUser()+" value", d.prints(c, shell("! touch /etc/hosts /x 2>/dev/null && echo $(id -u) $KEY")))

	removed, err := w.Reap(d.Context(), func(string) bool { return false })
	require.NoError(d, err)
	assert.Zero(d, removed, "a worker's own containers stay")
	// A kept container does not end with its stream, so only the removal can end it.
	c.NameAfter("session")
	require.NoError(d, c.Keep(d.Context(), time.Now().Add(time.Hour), 0))
	d.prints(c, shell("sleep 0.5")) // for the name to change
	for range 2 {
		require.NoError(d, c.Remove())
		assert.Empty(d, d.Containers(d, d.instance))
	}
	_, err = c.Run(d.Context(), shell("true"))
	assert.ErrorIs(d, err, engine.ErrGone)
}

func startsPythonOnDemand(d *deployment) {
	w := d.worker()
	first := d.start(w, engine.Request{})
	assert.Empty(d, first.Abilities().NoFork)
	for range 8 {
		d.prints(first, shell("true"))
	}
	late := d.start(w, engine.Request{})
	d.prints(late, shell("! grep python /proc/[0-9]*/comm"))
	assert.Equal(d, first.Abilities().NoReuse, late.Abilities().NoReuse)
	step := python(supervisor.Python, "assert 'main.py' in open('/proc/%d/cmdline' % __import__('os').getppid()).read()")
	step.Retain, step.Scrub, step.Output = false, true, func(limits.Stream, []byte) bool { return true }
	exit, err := late.Run(d.Context(), step)
	require.NoError(d, err)
	assert.Equal(d, []any{0, late.Abilities().NoReuse == ""}, []any{exit.Code, exit.Clean}, "forked, and scrubbed")
	assert.Empty(d, d.start(w, engine.Request{}).Abilities().NoFork)
}

func endsWithItsStream(d *deployment) {
	w := d.worker()
	c := d.start(w, engine.Request{})
	ended := d.begin(c, "echo; sleep 300")
	w.Partition()
	err := testenv.Receive(d.T, ended)
	require.Error(d, err)
	assert.NotErrorIs(d, err, engine.ErrCrashed, "the job did not cause it")
	assert.Equal(d, engine.Gone, c.State())
	d.awaitNothingLeft()
}

func savesSnapshots(d *deployment) {
	d.spec.Machine = true
	w := d.worker()
	store, ok := w.Engine.(engine.SnapshotStore)
	if !ok {
		d.Skip("the engine keeps no snapshots")
	}
	c := d.start(w, engine.Request{})
	assert.Equal(d, loopbackAnswer, d.prints(c, python(supervisor.Python, onlyLoopback)))
	d.prints(c, shell("head -c 1M /dev/zero >/saved; echo 127.0.0.9 own >>/etc/hosts; getent hosts own"))
	snapshot, err := c.Save(d.Context(), engine.Saving{Tenant: "tenant", Lifetime: time.Hour})
	require.NoError(d, err)
	d.Cleanup(func() { assert.NoError(d, store.DeleteSnapshot(context.Background(), "tenant", snapshot.ID)) })
	assert.GreaterOrEqual(d, snapshot.Bytes, limits.MiB)
	_, err = store.Manifest(d.Context(), "stranger", snapshot.ID)
	require.ErrorIs(d, err, engine.ErrNoSnapshot)

	copied := d.start(w, engine.Request{Tenant: "tenant", Snapshot: snapshot.ID})
	assert.Equal(d, "1048576", d.prints(copied, shell("wc -c </saved")))
	assert.Equal(d, loopbackAnswer, d.prints(copied, python(supervisor.Python, onlyLoopback)))
}
