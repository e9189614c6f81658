package eval

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize/english"

	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/jobs"
)

// expected holds what came of each reference solution that runs first: its values, for a task whose
// file has no answers, or whether it passed. They run beside the samples, each of which waits for its own.
type expected struct {
	values spool
	// byTask does not change once samples run.
	byTask map[*task]*reference
	stop   context.CancelFunc
	// ended is closed when no reference runs any more; err is then why some did not.
	ended chan struct{}
	err   error
}

// reference is a reference solution's run.
type reference struct {
	task *task
	// cacheFile is empty if its values are not to be kept.
	cacheFile string
	// done is closed once place or err is set.
	done  chan struct{}
	place span
	err   error
}

// of waits for the task's reference solution. It is empty for a task that needs none.
func (e *expected) of(t *task) (string, error) {
	if !t.runsReference {
		return "", nil
	}
	needed, found := e.byTask[t]
	if !found {
		return "", fmt.Errorf("the samples changed during the run: task %.100q was not among them", t.id)
	}
	select {
	case <-needed.done:
	case <-e.ended:
	}
	select {
	case <-needed.done:
	default:
		return "", fmt.Errorf("the reference solution of %.100q did not run: %w", t.id, e.err)
	}
	if needed.err != nil {
		return "", needed.err
	}
	values, err := e.values.read(needed.place)
	return string(values), err
}

// close stops the references that no sample asked for. It returns what had stopped the others, if anything.
func (e *expected) close() error {
	e.stop()
	<-e.ended
	e.values.close()
	if errors.Is(e.err, context.Canceled) {
		return nil
	}
	return e.err
}

// startReferences runs each reference solution that the samples need, once. Unless it fails, the
// caller closes r.expected.
func (r *run) startReferences(ctx context.Context) error {
	r.expected = &expected{byTask: map[*task]*reference{}, ended: make(chan struct{})}
	missing, err := r.missingReferences(ctx)
	if err != nil {
		r.expected.values.close()
		return err
	}
	ctx, r.expected.stop = context.WithCancel(ctx)
	if len(missing) == 0 {
		close(r.expected.ended)
		return nil
	}
	r.noticef("running the reference solutions of %s", english.Plural(len(missing), "problem", ""))
	references := batch.Batch[*reference]{
		Backend: r.relay, SystemRetries: systemRetries, Count: func(context.Context) int { return len(missing) },
		Items: func(yield func(batch.Item[*reference], error) bool) {
			for _, needed := range missing {
				job, _, err := r.referenceOf(needed.task)
				if !yield(batch.Item[*reference]{Job: job, Value: needed}, err) {
					return
				}
			}
		},
		Encode: func(ran *reference, result *jobs.Result) ([]byte, error) {
			return []byte("{}"), r.keepExpected(ran, result)
		},
	}
	go func() {
		defer close(r.expected.ended)
		_, r.expected.err = references.Run(ctx)
	}()
	return nil
}

// missingReferences takes what it can from the cache folder, and returns the rest.
func (r *run) missingReferences(ctx context.Context) (missing []*reference, err error) {
	for _, t := range r.tasksToCompute(ctx) {
		job, tests, err := r.referenceOf(t)
		if err != nil {
			return nil, err
		}
		needed := &reference{task: t, done: make(chan struct{})}
		if key := r.referenceKey(job); key != "" && r.CacheFolder != "" {
			needed.cacheFile = filepath.Join(r.CacheFolder, key)
		}
		r.expected.byTask[t] = needed
		values, err := os.ReadFile(needed.cacheFile)
		if err != nil || r.Fresh || !tests.Reusable(string(values)) {
			missing = append(missing, needed)
			continue
		}
		if needed.place, err = r.expected.values.add(values); err != nil {
			return nil, err
		}
		close(needed.done)
	}
	return missing, ctx.Err()
}

// tasksToCompute reads the samples ahead if it can, so that a few samples cost a few references.
func (r *run) tasksToCompute(ctx context.Context) (tasks []*task) {
	for _, t := range r.Problems.inOrder {
		if t.runsReference && t.err == nil {
			tasks = append(tasks, t)
		}
	}
	if len(tasks) == 0 || !r.Rereadable {
		return tasks
	}
	tasks = nil
	seen := map[*task]bool{}
	for sample, err := range r.Samples {
		if err != nil || ctx.Err() != nil {
			break // the run itself will get there, and report it
		}
		if t := sample.task; sample.err == nil && t.runsReference && !seen[t] && !sample.emptyPatch() {
			tasks, seen[t] = append(tasks, t), true
		}
	}
	return tasks
}

func (r *run) referenceOf(t *task) (jobs.Job, judge.Referenced, error) {
	problem, err := r.Problems.load(t)
	if err != nil {
		return jobs.Job{}, nil, err
	}
	tests, _ := judge.ReferenceOf(problem.Tests)
	return r.referenceJob(problem, tests, note{TaskID: judge.Clip(t.id, 200), Line: t.line}), tests, nil
}

// referenceKey is a hash of all that a job's values depend on, or empty while the image is unknown.
func (j *judging) referenceKey(job jobs.Job) string {
	if j.policy.Image == "" {
		return ""
	}
	job.Metadata = nil
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode([]any{job, j.policy.Image, j.policy.VerdictRevision}) // all was read from JSON
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (r *run) keepExpected(ran *reference, result *jobs.Result) error {
	problem, err := r.Problems.load(ran.task)
	if err != nil {
		return err
	}
	defer close(ran.done)
	tests, _ := judge.ReferenceOf(problem.Tests)
	values, err := tests.Expected(result)
	if err != nil && ran.task.patched {
		ran.err = fmt.Errorf("the gold patch of %.100q did not run: %w", ran.task.id, err)
		return nil
	} else if err != nil {
		ran.err = fmt.Errorf("the reference solution of %.100q gave no expected values: %w", ran.task.id, err)
		return nil
	}
	// A cache that cannot be written only costs time, and a torn file is not used.
	if ran.cacheFile != "" && os.MkdirAll(r.CacheFolder, 0o700) == nil {
		_ = os.WriteFile(ran.cacheFile, []byte(values), 0o600)
	}
	ran.place, ran.err = r.expected.values.add([]byte(values))
	return ran.err
}
