package queue_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// TestMain starts the Redis and the worker that the examples run against.
func TestMain(m *testing.M) {
	t := &wholeRun{}
	startFleet(t)
	goleak.VerifyTestMain(runner(func() int {
		defer t.cleanUp()
		return m.Run()
	}))
}

func startFleet(t testing.TB) {
	ctx, instance, url := context.Background(), testenv.Instance(t), testenv.StartRedis(t).URL
	require.NoError(t, os.Setenv("SANDQ_REDIS", url))
	require.NoError(t, os.Setenv("SANDQ_INSTANCE", instance))
	st, err := store.Open(ctx, store.Options{URL: url, Instance: instance})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, st.Close()) })

	definition, id := sandbox.Default(jobs.DefaultSandbox), consumer.NewID()
	definition.Image, definition.Spares = testenv.Image(t, "python"), new(0)
	p, err := pool.New(ctx, pool.Config{Sandboxes: []sandbox.Definition{definition}, Concurrency: 2, Host: sandbox.Host{Instance: instance, Worker: id}})
	require.NoError(t, err)
	worker, stopped := consumer.New(st, consumer.Over(p), consumer.Config{ID: id}), make(chan error)
	go func() { stopped <- worker.Run(ctx) }()
	t.Cleanup(func() {
		worker.Abort()
		require.NoError(t, <-stopped)
		require.NoError(t, p.Close())
	})
}

type runner func() int

func (r runner) Run() int { return r() }

// wholeRun is the part of a test that testenv uses, for services that outlive every test.
type wholeRun struct {
	testing.TB
	cleanups []func()
}

func (*wholeRun) Helper()                           {}
func (*wholeRun) Name() string                      { return "TestMain" }
func (*wholeRun) Errorf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }
func (w *wholeRun) Cleanup(cleanup func())          { w.cleanups = append(w.cleanups, cleanup) }

func (w *wholeRun) TempDir() string {
	folder, err := os.MkdirTemp("", "sandq")
	require.NoError(w, err)
	w.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}

func (w *wholeRun) cleanUp() {
	for _, cleanup := range slices.Backward(w.cleanups) {
		cleanup()
	}
}
