package batch

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/sandq/sandq/jobs"
)

// Work is a batch whose items are more than one job each, such as the attempts at a task. It has a batch's results
// file, resuming and progress bar. An item's result, R, is its line, and must be a JSON object.
type Work[T, R any] struct {
	Items []T
	// Unit names the items in the progress bar, in the plural.
	Unit     string
	Parallel int
	// Basis covers all that an item's line depends on.
	Basis func(item T) string
	// Do returns soon once the context has ended. A later run keeps a line whose status is a verdict.
	Do func(ctx context.Context, item T) (R, jobs.Status)

	// Results receives the lines in order; the caller closes it.
	Results *Results
	Stderr  io.Writer
}

// done is an item with its line.
type done[R any] struct {
	result R
	line   []byte
	status jobs.Status
	kept   bool
	err    error
}

// Run returns each item's result, and how many come from an earlier run. If the context ends first, the error is
// its cause.
func (w *Work[T, R]) Run(ctx context.Context) (results []R, kept int, _ error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	progress := newProgress(w.Stderr, w.Unit)
	progress.total.Store(int64(len(w.Items)))
	defer progress.clear()

	next, finished := make(chan int, len(w.Items)), make([]chan done[R], len(w.Items))
	for i := range w.Items {
		finished[i] = make(chan done[R], 1)
		next <- i
	}
	close(next)
	var workers sync.WaitGroup
	defer workers.Wait()
	for range max(1, w.Parallel) {
		workers.Go(func() {
			for i := range next {
				finished[i] <- w.finish(ctx, w.Items[i])
				progress.advance()
			}
		})
	}

	var summary Summary
	for i := range finished {
		item := <-finished[i]
		if item.err == nil {
			item.err = cmp.Or(w.Results.write(item.line, ""), w.Results.flush())
		}
		if item.err != nil {
			abort(fmt.Errorf("cannot write the results: %w", item.err))
		}
		if item.kept {
			kept++
		}
		results = append(results, item.result)
		summary.Add(&jobs.Result{Outcome: jobs.Outcome{Status: item.status}})
	}
	err := context.Cause(ctx)
	return results, kept, cmp.Or(err, w.Results.finish(err == nil && summary.settled()))
}

func (w *Work[T, R]) finish(ctx context.Context, item T) (d done[R]) {
	fingerprint, earlier := digestOf(w.Basis(item)), w.Results.earlier
	if earlier != nil {
		if place, found := earlier.byFingerprint[fingerprint]; found {
			d.line, d.err = place.read(earlier.file)
			d.status, d.kept, d.err = place.status, true, cmp.Or(d.err, json.Unmarshal(d.line, &d.result))
			return d
		}
	}
	d.result, d.status = w.Do(ctx, item)
	mark := stamp{Format: formatVersion, Status: d.status}
	if earlier != nil && d.status.IsVerdict() {
		mark.Fingerprint = &fingerprint
	}
	if d.line, d.err = Marshal(d.result); d.err == nil {
		d.line, d.err = mark.appendTo(d.line)
	}
	if d.err == nil && mark.Fingerprint != nil {
		d.err = earlier.add(d.line)
	}
	return d
}

// add puts a verdict where the next run finds it. Its turn in the results file may be hours away.
func (e *earlier) add(line []byte) error {
	file, err := os.OpenFile(e.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	// The first line break ends a line that a crash may have cut.
	_, err = fmt.Fprintf(file, "\n%s\n", line)
	return cmp.Or(err, file.Sync(), file.Close())
}
