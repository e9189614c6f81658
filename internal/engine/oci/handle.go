//go:build linux

package oci

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// handle is the container in which a scope's steps run, with its services.
type handle struct {
	sandbox *Sandbox
	*savedFiles
	*record
	folder
	pid int
	// owner is zero for the process that started the container.
	owner int64
	// lock is the folder's.
	lock   *os.File
	stream atomic.Pointer[stream]
	kills  killLog
	// stopped are the processes that Freeze stopped, for lack of a cgroup.
	stopped []int

	mu     sync.Mutex // guards the rest
	stderr lastWords
	words  string
}

var _ interface {
	engine.Handle
	engine.Reattacher
	engine.Saver
	engine.LayerSaver
	engine.Namer
} = (*handle)(nil)

func (s *Sandbox) newHandle(f folder, r *record, image *layers.Image) *handle {
	return &handle{sandbox: s, folder: f, record: r, savedFiles: &savedFiles{s.imageStore, r.Request, image}}
}

func (h *handle) parts(variables []string) engine.Parts {
	s := h.sandbox
	return engine.Parts{
		Handle: h, Request: h.Request, Supervisor: h.Supervisor, Footprint: s.Footprint(h.Request),
		Logger: s.host.Logger, Demand: s.demand.Of(h.Request), Egress: s.egress, Network: h.policy(),
		Takeover: supervisor.Takeover{Secret: h.Secret, Owner: h.owner, Variables: variables},
	}
}

func (h *handle) ID() string { return h.id() }

func (h *handle) Image() string { return h.base.ID }

// DiskSize is what the machine has written, in its root and in the files that name its host.
func (h *handle) DiskSize(ctx context.Context) (limits.Bytes, error) {
	size, err := layers.Size(ctx, h.path("upper"))
	for _, name := range hostFileNames {
		if info, err := os.Stat(h.path(name)); err == nil {
			size += limits.Bytes(info.Size())
		}
	}
	return size, err
}

// said is what the supervisor has written to its stderr, which it does only as it fails.
func (h *handle) said() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.words == "" && h.stderr.File != nil {
		h.words = h.stderr.take()
	}
	return h.words
}

// End implements [engine.Handle].
func (h *handle) End(ctx context.Context, since time.Time) engine.End {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	stillRuns := patiently(ctx, func() error {
		if h.init().running() {
			return errors.New("it still runs")
		}
		return nil
	})
	switch {
	case stillRuns != nil:
		return engine.Unexplained
	case h.said() != "":
		return engine.Crashed
	case !h.kills.sample(h.Cgroup).Before(since):
		return engine.OutOfMemory
	}
	return engine.Unexplained
}

// killLog dates a cgroup's kills for memory, which the kernel only counts. It is sampled whenever the
// worker says something to the supervisor, and so as each step begins.
type killLog struct {
	mu                  sync.Mutex
	count               int64
	sampled, beforeLast time.Time
}

// sample returns a time before the last kill, as late as is known. It is zero if there has been none.
func (k *killLog) sample(c cgroup) time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	if count := c.oomKills(); count > k.count {
		k.count, k.beforeLast = count, k.sampled
	}
	k.sampled = now
	return k.beforeLast
}

// NameAfter implements [engine.Namer].
func (h *handle) NameAfter(_ context.Context, session string) error {
	return os.WriteFile(h.path("name"), []byte(engine.SessionName(session, h.id())), 0o600)
}

func (h *handle) Release() {
	if s := h.stream.Load(); s != nil {
		s.Abort()
	}
	h.said()
	closeAll(h.lock, h.stderr.File)
}

func (h *handle) Remove() error {
	defer h.Release()
	err := h.passToken(func(token string) (string, error) { return condemned, h.outranks(token) })
	if errors.Is(err, engine.ErrFencedOff) {
		return nil
	} else if err != nil {
		return err
	}
	if err := h.remove(); err != nil {
		return err
	}
	if w := h.sandbox.workspace; w != nil {
		if folder, own := w.Subfolder(h.Request, h.id()); own {
			_ = w.Root.Remove(folder) // stays if the job left files
		}
	}
	return nil
}
