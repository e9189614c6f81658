package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

const (
	// A machine that runs programs is also measured every reviewInterval, or reviewPause times the
	// duration of the last measurement if that is longer. Some growth is otherwise hidden.
	reviewInterval = 5 * time.Minute
	reviewPause    = 200
	// A machine that is over its budget may grow by another 1/spareShare of it, so that a job can
	// still delete files.
	spareShare = 8
	// After maxStrikes overruns in a row, a machine of twice its budget runs nothing until it is smaller.
	maxStrikes = 4
)

// leastWritten is what makes a process a writer, at each overrun in a row. From then on all are.
var leastWritten = []limits.Bytes{64 * limits.KiB, 1}

// LengthCounter is a [Handle] whose DiskSize sums the lengths of files, and not their blocks.
type LengthCounter interface{ CountsLengths() }

// diskWatch enforces a machine's disk budget. Asking the engine for a container's size walks all
// its files, so that is done only once the machine may have grown by about as much as it has left.
type diskWatch struct {
	container *Container
	budget    limits.Bytes
	// overrun is set when the machine exceeds its budget, and cleared when a job reports that.
	overrun atomic.Bool
	// stopJob is set while a job's step runs.
	stopJob atomic.Pointer[context.CancelFunc]
	// ran is set by each job and process, and cleared by review. Only the monitor goroutine uses reviewAt.
	ran      atomic.Bool
	reviewAt time.Time
	// activeAt is when a program last started or wrote.
	activeAt atomic.Pointer[time.Time]
	// known is size, for those who cannot wait for mu.
	known atomic.Int64
	// uploads has an *upload for each transfer that writes to the disk, by its id.
	uploads sync.Map

	// mu guards the rest, and is held while the machine is measured.
	mu   sync.Mutex
	last *supervisor.Usage
	// size is the machine's last measured size, and grown the most that it can have grown since.
	size, grown limits.Bytes
	// restAt is when measuring again would take under a tenth of the time.
	restAt time.Time
	// excess is the machine's size after its latest overrun, and strikes counts those. Both are zero
	// while it is within its budget.
	excess  limits.Bytes
	strikes int
}

// note takes a reading, and measures the machine if it may be over budget. If it is, that stops the
// running job and the processes that are writing.
func (w *diskWatch) note(ctx context.Context, usage supervisor.Usage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.last == nil {
		w.last = &supervisor.Usage{DiskUsed: usage.DiskUsed}
	}
	// Others can free space on the file system, and not all growth is a write; so take the larger.
	w.grown += max(0, usage.DiskUsed-w.last.DiskUsed, usage.Written-w.last.Written)
	if usage.Written > w.last.Written {
		w.activeAt.Store(new(time.Now()))
	}
	w.last = &usage
	limit, stop := w.limit(), w.stopJob.Load()
	// Reported usage lags a little behind the writes, and some runtimes report zero.
	mayBeOver := (w.grown > 0 && w.size+w.grown >= limit-limit/16) || (usage.DiskUsed == 0 && stop != nil)
	// A small excess must not hide that the machine has cleared up and is filling its budget again.
	mayHaveCleared := w.excess > 0 && w.grown > w.budget/spareShare/2
	if (mayBeOver || mayHaveCleared) && w.measure(ctx) && w.size >= w.limit() {
		w.strike(ctx)
	}
}

func (w *diskWatch) isBusy() bool {
	active := w.activeAt.Load()
	return w.stopJob.Load() != nil || (active != nil && time.Since(*active) < idleInterval)
}

func (w *diskWatch) limit() limits.Bytes {
	if w.excess > 0 {
		return w.excess + w.budget/spareShare
	}
	return w.budget
}

func (w *diskWatch) strike(ctx context.Context) {
	c := w.container
	w.overrun.Store(true)
	c.parts.Logger.Warn("a machine has used up its disk budget", "bytes", int64(w.size))
	if stop := w.stopJob.Load(); stop != nil {
		(*stop)()
	}
	var least limits.Bytes
	if w.strikes < len(leastWritten) {
		least = leastWritten[w.strikes]
	}
	if _, l, _ := c.current(); l != nil {
		_ = l.conn.StopWriters(ctx, least) // or else the next overrun does
	}
	w.strikes++
	w.measure(ctx) // they kept writing during the first measurement
	if w.size >= w.budget {
		w.excess = w.size
	}
}

func (w *diskWatch) measure(ctx context.Context) (ok bool) {
	began := time.Now()
	size, err := w.container.diskSize(ctx)
	if err != nil {
		if w.container.Alive() && ctx.Err() == nil {
			w.container.parts.Logger.Warn("could not measure a machine's disk", "error", err)
		}
		return false
	}
	w.size, w.grown, w.restAt = size, 0, time.Now().Add(10*time.Since(began))
	w.known.Store(int64(size))
	w.excess = min(w.excess, size)
	if size < w.budget {
		w.excess, w.strikes = 0, 0
	}
	return true
}

// diskSize counts blocks.
func (c *Container) diskSize(ctx context.Context) (limits.Bytes, error) {
	var slack limits.Bytes
	var walking sync.WaitGroup
	if _, needed := c.parts.Handle.(LengthCounter); needed {
		if _, l, _ := c.current(); l != nil {
			walking.Go(func() { slack, _ = l.conn.Slack(ctx) }) // or else the lengths will do
		}
	}
	size, err := c.parts.Handle.DiskSize(ctx)
	walking.Wait()
	return size + slack, err
}

// review does the periodic measurement if it is due, without blocking jobs. The next call of note
// acts on the result.
func (w *diskWatch) review(ctx context.Context) {
	began := time.Now()
	if began.Before(w.reviewAt) || !w.ran.Swap(false) {
		return
	}
	size, err := w.container.diskSize(ctx)
	w.reviewAt = time.Now().Add(max(reviewInterval, reviewPause*time.Since(began)))
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.grown = max(w.grown, size-w.size)
	}
}

// refresh measures the machine for a caller who wants its size, unless it was measured just now.
func (w *diskWatch) refresh(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Now().After(w.restAt) && w.measure(ctx) {
		w.grown = 1 // so that the next reading acts on it
	}
}

// barred reports whether the machine has gone on writing for so long that no program may start.
func (w *diskWatch) barred(ctx context.Context) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	isBarred := func() bool { return w.strikes >= maxStrikes && w.size >= 2*w.budget }
	if isBarred() {
		w.measure(ctx)
	}
	return isBarred()
}

// OverranDisk reports whether a machine has passed its disk budget since the last call.
func (c *Container) OverranDisk() bool { return c.disk != nil && c.disk.overrun.Swap(false) }
