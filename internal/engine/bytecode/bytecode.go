// Package bytecode adds a layer of .pyc files to an image whose Python has none: on a read-only root,
// every job would otherwise recompile what it imports. The engine keeps the result.
package bytecode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

const (
	longestCompilation = 10 * time.Minute
	// longestWait is how long a container's start waits for the image with .pyc files.
	longestWait = time.Minute
)

// Base is an image, and what its engine can do with it.
type Base struct {
	ID, Name string
	// Find returns the id of its variant with .pyc files if the engine has one, or else its own.
	Find func(ctx context.Context) (id string)
	// Start starts a container from one of those two.
	Start func(ctx context.Context, r engine.Request, id string) (*engine.Container, error)
	// Save makes the variant, from the tar archive that write produces.
	Save func(ctx context.Context, write func(archive io.Writer) error) error
}

// Images compiles each image's standard library at most once.
type Images struct {
	logger *slog.Logger
	// Compilations outlive the caller that began them, and end with the sandbox.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// ids maps a base image's id to the id of the image to run, which may be the same.
	ids *lru.Cache[string, string]
	// mu makes one compilation begin for an image, and none after Close.
	mu           sync.Mutex
	compilations *lru.Cache[string, chan struct{}]
}

// New returns Images that the caller must close.
func New(logger *slog.Logger) *Images {
	const maxImages = 4096
	b := &Images{logger: logger}
	b.ids, _ = lru.New[string, string](maxImages)
	b.compilations, _ = lru.New[string, chan struct{}](maxImages)
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// Close ends the compilations in progress.
func (b *Images) Close() {
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	b.running.Wait()
}

// ForgetAll clears the cache, after an image has been removed from the engine.
func (b *Images) ForgetAll() {
	b.ids.Purge()
	b.compilations.Purge()
}

// Prepare compiles up front for images like Docker's official python, which is known by its
// variables to lack .pyc files, so that the first job does not wait.
func (b *Images) Prepare(ctx context.Context, base Base, variables []string) {
	namesPython := func(pair string) bool { return strings.HasPrefix(pair, "PYTHON_VERSION=") }
	if slices.ContainsFunc(variables, namesPython) && b.fastest(ctx, base) == base.ID {
		b.await(ctx, base)
	}
}

// Start starts a container from the image, with .pyc files if it lacks them and they are made in time.
func (b *Images) Start(ctx context.Context, r engine.Request, base Base) (*engine.Container, error) {
	id := b.fastest(ctx, base)
	c, err := base.Start(ctx, r, id)
	if err != nil || id != base.ID || !c.Abilities().LacksBytecode || !b.await(ctx, base) {
		return c, err
	}
	if err := c.Remove(); err != nil {
		return nil, err
	}
	return base.Start(ctx, r, b.fastest(ctx, base))
}

// fastest is a cached [Base.Find].
func (b *Images) fastest(ctx context.Context, base Base) string {
	if id, known := b.ids.Get(base.ID); known {
		return id
	}
	id := base.Find(ctx)
	if compiled, known, _ := b.ids.PeekOrAdd(base.ID, id); known {
		return compiled
	}
	return id
}

// await compiles an image's standard library, at most once, and reports whether that is done. It
// waits for at most half of the time left to ctx.
func (b *Images) await(ctx context.Context, base Base) bool {
	b.mu.Lock()
	done, _ := b.compilations.Get(base.ID)
	if done == nil && b.ctx.Err() == nil {
		done = make(chan struct{})
		b.compilations.Add(base.ID, done)
		b.running.Go(func() {
			defer close(done)
			if err := b.compile(base); err != nil {
				b.logger.Warn("could not compile Python's standard library, so imports will be slow",
					"image", base.Name, "error", err)
				return
			}
			b.ids.Add(base.ID, base.Find(b.ctx))
		})
	}
	b.mu.Unlock()

	patience := longestWait
	if deadline, set := ctx.Deadline(); set {
		patience = min(patience, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case <-done:
		return b.fastest(ctx, base) != base.ID
	case <-ctx.Done():
		return false
	}
}

// compile makes the variant. It runs only our own code, in a container that no job has touched.
func (b *Images) compile(base Base) error {
	ctx, cancel := context.WithTimeout(b.ctx, longestCompilation)
	defer cancel()
	b.logger.Info("compiling Python's standard library, once for this image", "image", base.Name)
	budget := limits.DefaultBudget()
	budget.CPU = 0
	c, err := base.Start(ctx, engine.Request{Budget: budget, Compiler: true}, base.ID)
	if err != nil {
		return err
	}
	var output [2]bytes.Buffer
	keep := func(stream limits.Stream, data []byte) bool {
		output[stream].Write(data)
		return limits.Bytes(output[stream].Len()) <= limits.MaxCollected
	}
	exit, err := c.Run(ctx, supervisor.Step{Argv: supervisor.CompileLibrary(), Output: keep})
	if err := errors.Join(err, c.Remove()); err != nil {
		return err
	}
	if exit.Cause != supervisor.Exited || exit.Code != 0 || exit.Signal != 0 {
		return fmt.Errorf("python3 failed: %.500q", exit.Detail+output[limits.Stderr].String())
	}
	return base.Save(ctx, func(archive io.Writer) error {
		_, _ = output[limits.Stdout].WriteTo(archive) // whoever reads it reports a failure
		return nil
	})
}
