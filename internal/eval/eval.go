// Package eval scores model-written samples against a problem set, as the
// set's own harness would, and estimates pass@k.
package eval

import (
	"cmp"
	"context"
	"io"
	"iter"
	"sync/atomic"

	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

// systemRetries is how often a sample runs again after a fault of ours.
const systemRetries = 2

// Evaluation describes one run. Backend, Problems and Samples are required.
type Evaluation struct {
	Settings
	Backend  service.Backend
	Problems *Problems
	// Samples is one of the iterators of Problems, and Rereadable says that it can run more than once.
	Samples    iter.Seq2[*Sample, error]
	Rereadable bool
	// Results and Stderr are as in [batch.Batch].
	Results *batch.Results
	Stderr  io.Writer
	// Noticef tells people what takes time.
	Noticef func(format string, args ...any)
	// Stored has the results of a detached run. A sample that it lacks runs now.
	Stored *Stored
	// CacheFolder, if set, keeps computed expected values between runs. Fresh computes them anyway.
	CacheFolder string
	Fresh       bool
	// Observe sees each sample, in input order.
	Observe func(Scored)
}

// Scored is a sample with its verdict.
type Scored struct {
	judge.Verdict
	TaskID, Group string
	Line          int
	// Program returns the sample with its prompt and tests.
	Program func() string
}

// run is an evaluation under way.
type run struct {
	*Evaluation
	policy   jobs.Policy
	relay    *relay
	expected expected
	// attached is true if a job can be followed by another.
	attached bool
	// excluded counts the samples whose problems are outside the selection.
	excluded atomic.Int64
}

func (e *Evaluation) start(ctx context.Context) (*run, error) {
	policy, err := e.Backend.Policy(ctx, cmp.Or(e.Sandbox, jobs.DefaultSandbox))
	if err != nil {
		return nil, err
	}
	if e.Stored != nil {
		e.Stored.image = policy.Image
	}
	r := &run{Evaluation: e, policy: policy, relay: &relay{Backend: e.Backend, stored: e.Stored}}
	if err := r.computeExpected(ctx); err != nil {
		r.expected.close()
		return nil, err
	}
	return r, nil
}

// Run scores every sample. After an error, the tally covers only some of them.
func (e *Evaluation) Run(ctx context.Context) (*Tally, error) {
	tally := NewTally(e.Problems, e.Settings)
	r, err := e.start(ctx)
	if err != nil {
		return tally, err
	}
	defer r.expected.close()
	r.attached = true
	record := func(sample *Sample, verdict judge.Verdict) {
		r.relay.sequels.Delete(sample.key)
		if tally.add(sample, verdict); e.Observe != nil {
			e.Observe(Scored{
				Verdict: verdict, TaskID: sample.id, Group: sample.group(), Line: sample.line,
				Program: func() string { return r.program(sample) },
			})
		}
	}
	all := batch.Batch[*Sample]{
		Backend: r.relay, Count: r.count, Results: e.Results, Stderr: e.Stderr, SystemRetries: systemRetries,
		Items: r.stream(r.firstPart),
		Encode: func(sample *Sample, result *jobs.Result) ([]byte, error) {
			verdict, err := r.judge(sample, result)
			if err != nil {
				return nil, err
			}
			record(sample, verdict)
			return resultLine(sample, verdict, e.Extract)
		},
		Kept: func(sample *Sample, line []byte) error {
			verdict, err := readVerdict(line)
			if err == nil {
				record(sample, verdict)
			}
			return err
		},
	}
	tally.Run, err = all.Run(ctx)
	tally.excluded, tally.Policy = int(r.excluded.Load()), r.policy
	if tally.Policy.Image == "" && err == nil { // no worker had come when the run began
		tally.Policy, err = e.Backend.Policy(ctx, cmp.Or(e.Sandbox, jobs.DefaultSandbox))
	}
	return tally, err
}

// stream yields those of each sample's items that choose returns.
func (r *run) stream(choose func([]batch.Item[*Sample]) []batch.Item[*Sample]) iter.Seq2[batch.Item[*Sample], error] {
	return func(yield func(batch.Item[*Sample], error) bool) {
		number := 0
		for sample, err := range r.Samples {
			if number++; err != nil {
				yield(batch.Item[*Sample]{}, err)
				return
			}
			if sample.excluded() {
				r.excluded.Add(1)
				continue
			}
			for _, item := range choose(r.items(sample, number)) {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}

// firstPart leaves what may follow to the relay, which makes it when its turn comes.
func (r *run) firstPart(items []batch.Item[*Sample]) []batch.Item[*Sample] {
	if sample := items[0].Value; len(items) > 1 || sample.plan.Glance {
		r.relay.sequels.Store(sample.key, sequel(func(last note, result *jobs.Result) (*jobs.Job, error) {
			return r.sequel(sample, last, result)
		}))
	}
	return items[:1]
}

func (s *Sample) excluded() bool { return s.task != nil && s.task.excluded }

func (r *run) count(ctx context.Context) (count int) {
	if !r.Rereadable {
		return 0
	}
	for sample, err := range r.Samples {
		if err != nil || ctx.Err() != nil {
			return 0
		} else if !sample.excluded() {
			count++
		}
	}
	return count
}

func (r *run) program(sample *Sample) string {
	if sample.key == "" {
		return ""
	}
	problem, err := r.Problems.load(sample.task)
	if err != nil {
		return sample.code.Text
	}
	return problem.Tests.Program(sample.code)
}

func (r *run) noticef(format string, args ...any) {
	if r.Noticef != nil {
		r.Noticef(format, args...)
	}
}
