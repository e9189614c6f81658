package eval

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize/english"

	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/jobs"
)

// expected holds what came of each reference solution that runs first: its values,
// for a task whose file has no answers, or whether it passed. It does not change once samples run.
type expected struct {
	values spool
	byTask map[*task]span
	errs   map[*task]error
}

// of is empty for any other task.
func (e *expected) of(t *task) (string, error) {
	if !t.runsReference || e.errs[t] != nil {
		return "", e.errs[t]
	}
	place, found := e.byTask[t]
	if !found {
		return "", fmt.Errorf("the samples changed during the run: task %.100q was not among them", t.id)
	}
	values, err := e.values.read(place)
	return string(values), err
}

func (e *expected) close() { e.values.close() }

// reference is a reference solution's run.
type reference struct {
	task *task
	// cacheFile is empty if its values are not to be kept.
	cacheFile string
}

// computeExpected runs each reference solution that the samples need, once.
func (r *run) computeExpected(ctx context.Context) error {
	r.expected = expected{byTask: map[*task]span{}, errs: map[*task]error{}}
	var missing []reference
	for _, t := range r.tasksToCompute(ctx) {
		job, tests, err := r.referenceJob(t)
		if err != nil {
			return err
		}
		needed := reference{t, r.cacheFile(&job)}
		if values, err := os.ReadFile(needed.cacheFile); err != nil || r.Fresh || !tests.Reusable(string(values)) {
			missing = append(missing, needed)
		} else if r.expected.byTask[t], err = r.expected.values.add(values); err != nil {
			return err
		}
	}
	if len(missing) == 0 {
		return ctx.Err()
	}
	r.noticef("running the reference solutions of %s", english.Plural(len(missing), "problem", ""))
	references := batch.Batch[reference]{
		Backend: r.relay, Stderr: r.Stderr, SystemRetries: systemRetries, Count: func(context.Context) int { return len(missing) },
		Items: func(yield func(batch.Item[reference], error) bool) {
			for _, needed := range missing {
				if job, _, err := r.referenceJob(needed.task); !yield(batch.Item[reference]{Job: job, Value: needed}, err) {
					return
				}
			}
		},
		Encode: func(done reference, result *jobs.Result) ([]byte, error) {
			return []byte("{}"), r.keepExpected(done, result)
		},
	}
	_, err := references.Run(ctx)
	return err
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
		if t := sample.task; sample.err == nil && t.runsReference && !seen[t] {
			tasks, seen[t] = append(tasks, t), true
		}
	}
	return tasks
}

func (r *run) referenceJob(t *task) (jobs.Job, judge.Referenced, error) {
	problem, err := r.Problems.load(t)
	if err != nil {
		return jobs.Job{}, nil, err
	}
	tests := problem.Tests.(judge.Referenced)
	job := tests.ReferenceJob(new(Settings).plan(problem, &r.policy).Options) // the user's limits are for samples
	r.place(&job, 0)
	reminder := note{TaskID: judge.Clip(t.id, 200), Line: t.line}
	if most := r.policy.MostMemory(); most > r.policy.Budget.Memory {
		reminder.MoreMemory = most
	}
	reminder.attach(&job)
	return job, tests, nil
}

// cacheFile is named for all that the values depend on.
func (r *run) cacheFile(job *jobs.Job) string {
	if r.CacheFolder == "" || r.policy.Image == "" {
		return ""
	}
	basis, _ := json.Marshal([]any{job.Code, job.Files, job.Stdin, r.policy.Image, r.policy.VerdictRevision})
	return filepath.Join(r.CacheFolder, fmt.Sprintf("%x", sha256.Sum256(basis)))
}

func (r *run) keepExpected(done reference, result *jobs.Result) error {
	problem, err := r.Problems.load(done.task)
	if err != nil {
		return err
	}
	values, err := problem.Tests.(judge.Referenced).Expected(result)
	if err != nil {
		r.expected.errs[done.task] = fmt.Errorf("the reference solution of %.100q gave no expected values: %w", done.task.id, err)
		return nil
	}
	// A cache that cannot be written only costs time, and a torn file is not used.
	if done.cacheFile != "" && os.MkdirAll(r.CacheFolder, 0o700) == nil {
		_ = os.WriteFile(done.cacheFile, []byte(values), 0o600)
	}
	r.expected.byTask[done.task], err = r.expected.values.add([]byte(values))
	return err
}
