package batch

import (
	"cmp"
	"fmt"

	"github.com/sandq/sandq/jobs"
)

// write passes on every result whose turn has come. After a failure it only
// drops them, so that the jobs in flight can be cancelled and waited for.
func (w *window[T]) write() {
	var err error
	for len(w.unwritten) > 0 && w.unwritten[0].done {
		e := w.unwritten[0]
		w.unwritten[0], w.unwritten = nil, w.unwritten[1:]
		w.resultBytes -= e.resultBytes
		if err == nil && !w.writeFailed {
			err = w.writeEntry(e)
		}
	}
	if err = cmp.Or(err, w.results.flush()); err != nil {
		w.writeFailed = true
		w.abort(fmt.Errorf("cannot write the results: %w", err))
	}
}

func (w *window[T]) writeEntry(e *entry[T]) (err error) {
	var line []byte
	switch {
	case e.repeat:
		line, err = w.results.lineOf(e.id)
	case e.earlier != nil:
		line, err = w.results.earlier.read(&e.plan, *e.earlier)
		w.summary.Kept++
	default:
		line, err = w.encode(e)
	}
	if err == nil && e.result == nil {
		err = w.reuse(e, line)
	}
	if err != nil {
		return err
	}
	if e.repeat || e.rejection != nil {
		return w.results.write(line, "")
	}
	return w.results.write(line, e.id)
}

func (w *window[T]) encode(e *entry[T]) (line []byte, err error) {
	w.summary.Add(e.result)
	if w.batch.Encode != nil {
		line, err = w.batch.Encode(e.value, e.result)
	} else {
		line, err = Marshal(e.result)
	}
	if err != nil {
		return nil, err
	}
	mark := stampOf(e.result)
	if w.results.resumable() && e.result.Status.IsVerdict() {
		if !e.served {
			e.policy = e.sandbox.policy.Load()
		}
		mark.Fingerprint = new(e.fingerprint())
	}
	return mark.appendTo(line)
}

func (w *window[T]) reuse(e *entry[T], line []byte) error {
	mark, err := readStamp(line)
	if err != nil {
		return err
	}
	w.summary.Add(&jobs.Result{Outcome: jobs.Outcome{Status: mark.Status}, Passed: mark.Passed})
	if w.batch.Kept == nil {
		return nil
	}
	return w.batch.Kept(e.value, line)
}
