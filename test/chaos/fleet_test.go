package chaos

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/queue"
)

const patience = 3 * time.Minute

// Jobs in "effects" leave their mark in a workspace, which outlives any container.
// Those in "wired" need a network and a service, which a killed worker leaves behind.
const jobSandboxes = `
sandboxes:
  default: {image: %[1]s, spares: 0, timeout_seconds: 900, budget: {memory_bytes: 64MiB}}
  effects: {image: %[1]s, spares: 0, timeout_seconds: 900, budget: {memory_bytes: 64MiB}, workspace: {path: %[2]s}}
  wired:
    image: %[1]s
    spares: 0
    timeout_seconds: 900
    budget: {memory_bytes: 64MiB}
    services: [{name: idle, image: %[1]s, command: [sleep, "3600"], budget: {memory_bytes: 32MiB}}]
`

// deployment is a Redis with persistence and an engine, each behind a proxy, with workers and a client.
type deployment struct {
	t                   *testing.T
	instance, workspace string
	config              string
	redis               *testenv.Redis
	network, engine     *loopback.Proxy
	// direct leads to the present primary too, but never fails. The test's own store uses it.
	direct  *loopback.Proxy
	store   *store.Store
	client  *queue.Client
	workers []*exec.Cmd
	// engines has each worker's own settings, if the last one has an engine of its own.
	engines [][]string
	// drains rises before and after each drain, so it is odd during one.
	drains atomic.Int64
	log    *os.File
}

// deploy gives the workers these sandboxes, in which %[1]s is an image and %[2]s a folder.
func deploy(t *testing.T, workers int, sandboxes string, engines ...[]string) *deployment {
	folder := t.TempDir()
	d := &deployment{t: t, instance: testenv.Instance(t), workspace: filepath.Join(folder, "work"), config: filepath.Join(folder, "sandq.yaml")}
	d.engines = engines
	require.NoError(t, os.Mkdir(d.workspace, 0o700))
	require.NoError(t, os.Chmod(d.workspace, 0o777))
	require.NoError(t, os.WriteFile(filepath.Join(d.workspace, "marks"), nil, 0o600))
	require.NoError(t, os.Chmod(filepath.Join(d.workspace, "marks"), 0o666))
	require.NoError(t, os.WriteFile(d.config, fmt.Appendf(nil, sandboxes, testenv.Image(t, "python"), d.workspace), 0o600))
	testenv.Binary(t, "sandq")

	// Redis writes its log before it replies; only a crash of the machine needs fsync.
	d.redis = testenv.StartRedis(t, "--appendonly", "yes", "--appendfsync", "no")
	d.network, d.direct = testenv.StartProxy(t, d.redis.Addr), testenv.StartProxy(t, d.redis.Addr)
	d.engine = testenv.ProxyDocker(t)
	var err error
	d.store, err = store.Open(t.Context(), store.Options{URL: "redis://" + d.direct.Addr, Instance: d.instance})
	require.NoError(t, err)
	d.client, err = queue.Dial(t.Context(), queue.Config{URL: "redis://" + d.network.Addr, Instance: d.instance})
	require.NoError(t, err)
	d.log, err = os.Create(filepath.Join(folder, "workers.log"))
	require.NoError(t, err)
	t.Cleanup(func() {
		d.stopAll()
		_, _, _ = d.client.Close(), d.store.Close(), d.log.Close()
		if text, _ := os.ReadFile(d.log.Name()); t.Failed() {
			t.Logf("the workers' log:\n%s", text)
		}
	})
	d.workers = make([]*exec.Cmd, workers)
	for i := range d.workers {
		d.start(i)
	}
	d.settle()
	return d
}

func (d *deployment) settings() []string {
	return []string{
		"SANDQ_REDIS=redis://" + d.network.Addr, "SANDQ_INSTANCE=" + d.instance, "SANDQ_CONFIG=" + d.config,
		"DOCKER_HOST=" + d.engine.URL(), "XDG_STATE_HOME=" + filepath.Dir(d.config),
	}
}

func (d *deployment) start(i int) {
	worker := exec.Command(testenv.Binary(d.t, "sandq"), "worker", "--concurrency", "2", "--wait-seconds", "60")
	worker.Env = append(os.Environ(), d.settings()...)
	if d.engines != nil {
		worker.Env = append(worker.Env, d.engines[i]...)
	}
	worker.Stderr = d.log
	require.NoError(d.t, worker.Start())
	d.workers[i] = worker
}

func (d *deployment) signal(i int, signal syscall.Signal) {
	assert.NoError(d.t, d.workers[i].Process.Signal(signal))
}

func (d *deployment) kill(i int) {
	d.signal(i, syscall.SIGKILL)
	_ = d.workers[i].Wait()
	d.workers[i] = nil
}

func (d *deployment) stopAll() {
	for i, worker := range d.workers {
		if worker != nil {
			d.signal(i, syscall.SIGCONT)
			d.signal(i, syscall.SIGTERM)
		}
	}
	for _, worker := range d.workers {
		if worker != nil {
			assert.NoError(d.t, worker.Wait())
		}
	}
	d.workers = nil
}

func (d *deployment) eventually(what string, holds func(context.Context) bool) {
	d.t.Helper()
	require.Eventually(d.t, func() bool { return holds(d.t.Context()) }, patience, 50*time.Millisecond, what)
}

// settle waits until the fleet has its workers and no others, and returns their ids.
func (d *deployment) settle() (ids []string) {
	d.t.Helper()
	d.eventually("every worker is a member, and no dead one", func(ctx context.Context) bool {
		workers, _ := d.store.Workers(ctx)
		sandbox, _ := d.store.Sandbox(ctx, "")
		ids = nil
		for _, worker := range workers {
			ids = append(ids, worker.ID)
		}
		return len(workers) == len(d.workers) && sandbox.Workers == len(d.workers)
	})
	return ids
}

// owners lists the worker of each of the instance's containers and networks.
func (d *deployment) owners() (workers []string) {
	for _, object := range testenv.Objects(d.t, d.instance) {
		workers = append(workers, object.Worker)
	}
	return workers
}
