// Package eval scores model-written samples against a problem set, as the
// set's own harness would, and estimates pass@k.
package eval

import (
	"cmp"
	"context"
	"io"
	"iter"

	"github.com/sandq/sandq/internal/batch"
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
	// Samples is one of the iterators of Problems.
	Samples iter.Seq2[*Sample, error]
	// Count, Results and Stderr are as in [batch.Batch].
	Count   func(context.Context) int
	Results *batch.Results
	Stderr  io.Writer
	// Observe sees each sample, in input order.
	Observe func(Scored)
}

// Scored is a sample with its verdict.
type Scored struct {
	Verdict
	TaskID string
	Line   int
	// Program is the sample with its prompt and tests.
	Program string
}

// Run scores every sample. After an error, the tally covers only some of them.
func (e *Evaluation) Run(ctx context.Context) (*Tally, error) {
	tally := newTally(e.Problems)
	policy, err := e.Backend.Policy(ctx, cmp.Or(e.Sandbox, jobs.DefaultSandbox))
	if err != nil {
		return tally, err
	}
	record := func(sample *Sample, verdict Verdict) {
		tally.add(sample, verdict)
		if e.Observe != nil {
			e.Observe(Scored{Verdict: verdict, TaskID: sample.id, Line: sample.line, Program: sample.program()})
		}
	}
	run := batch.Batch[*Sample]{
		Backend: e.Backend, Count: e.Count, Results: e.Results, Stderr: e.Stderr, SystemRetries: systemRetries,
		Items: func(yield func(batch.Item[*Sample], error) bool) {
			for sample, err := range e.Samples {
				var item batch.Item[*Sample]
				if err == nil {
					item = e.item(sample, &policy)
				}
				if !yield(item, err) {
					return
				}
			}
		},
		Encode: func(sample *Sample, result *jobs.Result) ([]byte, error) {
			verdict := sample.judge(result)
			record(sample, verdict)
			return resultLine(sample.row, verdict)
		},
		Kept: func(sample *Sample, line []byte) error {
			verdict, err := readVerdict(line)
			if err == nil {
				record(sample, verdict)
			}
			return err
		},
	}
	tally.Run, err = run.Run(ctx)
	return tally, err
}
