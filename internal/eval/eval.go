// Package eval scores model-written samples against a problem set, as the
// set's own harness would. An [Evaluation] scores files of them and estimates
// pass@k; a [Scorer] gives rewards for one problem at a time.
package eval

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"sync/atomic"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/swebench"
	"github.com/sandq/sandq/jobs"
)

const (
	// systemRetries is how often a sample runs again after a fault of ours.
	systemRetries = 2
	// judgingRevision is raised when the same jobs may get another verdict, so that earlier ones are not kept.
	judgingRevision = 2
)

// Evaluation describes one run. Backend, Problems and Samples are required.
type Evaluation struct {
	Settings
	Backend  admit.Backend
	Problems *Problems
	// Samples is one of the iterators of Problems, and Rereadable says that it can run more than once.
	Samples    iter.Seq2[*Sample, error]
	Rereadable bool
	// Repeat, if above one, is how often each sample runs. Its first run counts.
	Repeat int
	// Results and Stderr are as in [batch.Batch].
	Results *batch.Results
	Stderr  io.Writer
	// Noticef tells people what takes time, and what the image lacks.
	Noticef func(format string, args ...any)
	// Stored has the results of a detached run. A sample that it lacks runs now.
	Stored *Stored
	// CacheFolder, if set, keeps computed expected values between runs. Fresh computes them anyway.
	CacheFolder string
	Fresh       bool
	// Observe sees each sample, in input order.
	Observe func(Scored)
	// Reports, if set, gets each of SWE-bench's predictions, under the RunID of its source's Index.
	Reports *swebench.Reports
	RunID   func(source int) string

	// tally and facts are kept from one call of Run to the next.
	tally *Tally
	facts *imageFacts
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
	judging
	relay    *relay
	expected *expected
	// excluded counts the samples whose problems are outside the selection.
	excluded atomic.Int64
}

func (e *Evaluation) newRun(ctx context.Context) (*run, error) {
	policy, err := e.Backend.Policy(ctx, cmp.Or(e.Sandbox, jobs.DefaultSandbox))
	if err != nil {
		return nil, err
	}
	if err := e.Problems.requireMachine(&policy); err != nil {
		return nil, err
	}
	if e.Stored != nil && !e.Problems.patched { // an instance has an image of its own
		e.Stored.image = policy.Image
	}
	r := &run{Evaluation: e, judging: judging{settings: e.Settings, policy: policy}}
	r.relay = &relay{Backend: e.Backend, run: r}
	r.load = func(sample *Sample) (*format.Problem, string, error) {
		expected, err := r.expected.of(sample.task)
		if err != nil {
			return nil, "", err
		}
		problem, err := e.Problems.load(sample.task)
		return problem, expected, err
	}
	return r, nil
}

// Run scores every sample. After an error, the tally covers only some of them. It may be called
// again with other Samples and Results, and then adds to the same tally.
func (e *Evaluation) Run(ctx context.Context) (*Tally, error) {
	if e.tally == nil {
		e.tally = NewTally(e.Problems, e.Settings)
		e.tally.repeat = e.Repeat
	}
	tally := e.tally
	r, err := e.newRun(ctx)
	if err != nil {
		return tally, err
	}
	if err := r.examineImage(ctx); err != nil {
		return tally, err
	}
	if err := r.startReferences(ctx); err != nil {
		return tally, err
	}
	all := batch.Batch[*Sample]{
		Backend: r.relay, Count: r.count, Results: e.Results, Stderr: e.Stderr, SystemRetries: systemRetries,
		Items: r.stream(r.firstPart), Encode: r.encode,
		Kept: func(sample *Sample, line []byte) error {
			verdict, err := readVerdict(line)
			if err == nil {
				r.addToReports(sample, &verdict, true)
				r.record(sample, verdict)
			}
			return err
		},
	}
	summary, err := all.Run(ctx)
	err = cmp.Or(err, r.expected.close())
	tally.addRun(&summary)
	tally.excluded, tally.Policy = tally.excluded+int(r.excluded.Load()), r.policy
	if tally.Policy.Image == "" && err == nil { // no worker had come when the run began
		tally.Policy, err = e.Backend.Policy(ctx, cmp.Or(e.Sandbox, jobs.DefaultSandbox))
	}
	return tally, err
}

// examineImage says at the start if the image lacks the problems' runtime.
func (r *run) examineImage(ctx context.Context) error {
	needs := &r.Problems.runtime
	if r.facts == nil && needs.DependsOnPython() {
		var unknown error
		r.facts = &imageFacts{}
		probe := batch.Batch[bool]{
			Backend: r.Backend, Stderr: r.Stderr, SystemRetries: systemRetries,
			Items: func(yield func(batch.Item[bool], error) bool) {
				yield(batch.Item[bool]{Job: r.probeJob(needs)}, nil)
			},
			Encode: func(_ bool, result *jobs.Result) ([]byte, error) {
				*r.facts, unknown = factsOf(result)
				return []byte("{}"), nil
			},
		}
		if _, err := probe.Run(ctx); err != nil {
			return err
		}
		if unknown != nil { // then no module that the problems need counts against a sample
			r.facts.Missing = append(append(r.facts.Missing, needs.Offered...), needs.Imported...)
			r.noticef("%v", unknown)
		} else if r.tally.shortfall = r.facts.shortfall(needs); r.tally.shortfall != "" {
			r.noticef("%s. Failures that this explains will be unscored; docs/evaluate/evaluations.md lists the images",
				r.tally.shortfall)
		}
	}
	if r.facts != nil {
		r.image = *r.facts
	}
	return nil
}

func (r *run) encode(sample *Sample, result *jobs.Result) ([]byte, error) {
	verdict, err := r.verdict(sample, result)
	if err != nil {
		return nil, err
	}
	if len(sample.earlierRuns) > 0 && result.Status.IsVerdict() {
		verdict = firstOf(append(sample.earlierRuns, verdict))
	}
	r.addToReports(sample, &verdict, false)
	r.record(sample, verdict.WithoutLog())
	return resultLine(sample, verdict, r.Extract)
}

// firstOf returns the first run's verdict, with how many of the runs passed.
func firstOf(runs []judge.Verdict) judge.Verdict {
	share := &judge.Share{}
	for _, run := range runs {
		if run.Outcome != judge.Unscored {
			share.Total++
		}
		if run.Outcome == judge.Passed {
			share.Passed++
		}
	}
	share.Share = float64(share.Passed) / float64(max(1, share.Total))
	first := runs[0]
	first.Runs = share
	return first
}

func (r *run) record(sample *Sample, verdict judge.Verdict) {
	r.relay.samples.Delete(sample.key)
	r.tally.add(sample, verdict)
	if r.Observe != nil {
		r.Observe(Scored{
			Verdict: verdict, TaskID: sample.id, Group: sample.group(), Line: sample.line,
			Program: func() string { return r.program(sample) },
		})
	}
}

// stream yields those of each sample's items that choose returns.
func (r *run) stream(choose func([]batch.Item[*Sample]) []batch.Item[*Sample]) iter.Seq2[batch.Item[*Sample], error] {
	return func(yield func(batch.Item[*Sample], error) bool) {
		numbers := map[int]int{} // by file
		for sample, err := range r.Samples {
			if err != nil {
				yield(batch.Item[*Sample]{}, err)
				return
			}
			numbers[sample.file.index]++
			if sample.excluded() {
				r.excluded.Add(1)
				continue
			}
			for _, item := range choose(r.items(sample, numbers[sample.file.index])) {
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}

// firstPart leaves what may follow to the relay, which makes it when its turn comes.
func (r *run) firstPart(items []batch.Item[*Sample]) []batch.Item[*Sample] {
	if sample := items[0].Value; sample.key != "" && (len(items) > 1 || r.Repeat > 1) {
		r.relay.samples.Store(sample.key, sample)
	}
	return items[:1]
}

// items returns an item for each of the sample's jobs, or one that says why it has none.
func (r *run) items(sample *Sample, number int) []batch.Item[*Sample] {
	item := batch.Item[*Sample]{Line: sample.line, Err: sample.err, Value: sample, Basis: sample.row}
	var parts []jobs.Job
	if sample.emptyPatch() {
		parts = []jobs.Job{{Command: []string{"true"}}}
		r.place(&parts[0], 0)
		note{Settled: true}.attach(&parts[0])
	} else if item.Err == nil {
		parts, item.Basis, item.Err = r.prepare(sample, number)
	}
	if item.Err != nil {
		return []batch.Item[*Sample]{item}
	}
	items := make([]batch.Item[*Sample], len(parts))
	for i := range parts {
		item.Job = parts[i]
		items[i] = item
	}
	return items
}

// prepare also returns the basis by which an earlier verdict is found. That
// leaves out the token, which differs in every run. It holds the whole row,
// which is copied to the results and which the window must count.
func (r *run) prepare(sample *Sample, number int) (parts []jobs.Job, basis []byte, err error) {
	problem, expected, err := r.load(sample)
	if err != nil {
		return nil, nil, err
	}
	sample.code, sample.plan = sample.codeFor(problem, &r.settings), r.settings.plan(problem, &r.policy)
	parts = r.unarmed(sample, problem)
	hash := sha256.New()
	for i := range parts {
		if err := json.NewEncoder(hash).Encode(&parts[i]); err != nil {
			return nil, nil, err
		}
	}
	sample.key = fmt.Sprintf("%d.%d.%.12x", sample.file.index, number, hash.Sum(nil))
	p := &sample.plan
	_, _ = fmt.Fprintln(hash, p.moreMemory, p.owedMemory, p.owedTime, r.AllCases, r.Extract, max(1, r.Repeat))
	if _, failed := (&judge.Options{Expected: expected}).ReferenceFailure(); failed {
		hash.Write([]byte("doubted")) // so that it runs again once the reference passes
	}
	basis = fmt.Appendf(nil, "%d %x %s", judgingRevision, hash.Sum(nil), []byte(sample.row))
	for i := range parts {
		r.arm(sample, problem, expected, parts, i)
	}
	return parts, basis, nil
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
