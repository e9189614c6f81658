package eval

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/source"
	"github.com/sandq/sandq/internal/language/pyvalue"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// maxProgram is far above what a model writes, and leaves a job room for the tests.
const maxProgram = limits.MiB

// Runner runs one job to its end. It waits out load, and retries faults that are not the program's.
type Runner func(ctx context.Context, job jobs.Job) (jobs.Result, error)

// Row is one problem, in any format.
type Row struct{ problem *format.Problem }

// ParseRow reads a record that need have no id. Its errors are the record's fault.
func ParseRow(row []byte) (*Row, error) {
	fields, err := dataset.Parse(pyvalue.RespellAsValue(row))
	if err != nil {
		return nil, err
	}
	problem, err := format.Read(fields)
	if err != nil {
		return nil, err
	}
	return &Row{problem}, nil
}

// Image names the folder of images/ that has the runtime of the row's own judge. It is empty if any image will do.
func (r *Row) Image(language string) string {
	needs := r.problem.Runtime
	if r.problem.Language == "" && language != "" {
		needs.Add(format.RuntimeOfLanguage(language))
	}
	return needs.Image
}

// ReferenceCache remembers, in bounded memory, what reference solutions and images gave.
type ReferenceCache struct{ values *cache[[2]string, string] }

// NewReferenceCache returns an empty cache, which is safe for concurrent use.
func NewReferenceCache() *ReferenceCache { return &ReferenceCache{newCache[[2]string, string]()} }

// Scorer gives rewards for training. Only Policy and Run are required.
type Scorer struct {
	// With AllCases, a reward is the share of cases passed. Replies are always extracted.
	Settings
	Policy jobs.Policy
	// AcceptImage counts a failure that the image's Python or packages may explain.
	AcceptImage bool
	// Run is for the jobs that a problem needs before any completion.
	Run Runner
	// Cache keeps the entries of each Tenant apart.
	Cache  *ReferenceCache
	Tenant string
}

// Group scores the completions of one problem. Whether they can have a verdict is settled before any of them runs, so
// that none can spare itself a low reward. A failure that may be the sandbox's is therefore an error, and no reward.
type Group struct {
	// Warnings name how the sandbox or the tests differ from the benchmark's.
	Warnings []string

	judging
	problem  *format.Problem
	expected string
	// unscored, if set, is why no completion can be scored.
	unscored    string
	acceptImage bool
}

// Reward is a completion's score. Passed and Reward are nil if it has no verdict.
type Reward struct {
	Passed   *bool         `json:"passed"`
	Reward   *float64      `json:"reward"`
	Outcome  judge.Outcome `json:"outcome"`
	Reason   string        `json:"reason"`
	Isolated bool          `json:"isolated"`
}

// Group runs what the row needs before its completions. Its errors are those of s.Run.
func (s Scorer) Group(ctx context.Context, row *Row) (*Group, error) {
	s.Extract = true
	g := &Group{problem: row.problem, acceptImage: s.AcceptImage}
	g.judging = judging{settings: s.Settings, policy: s.Policy, training: true}
	g.load = func(*Sample) (*format.Problem, string, error) { return g.problem, g.expected, nil }
	if err := s.examineImage(ctx, g); err != nil {
		return nil, err
	}
	if err := s.runReference(ctx, g); err != nil {
		return nil, err
	}
	g.Warnings = append(g.Warnings, g.problem.Caveats...)
	planned := s.plan(g.problem, &s.Policy)
	if planned.owedMemory != 0 {
		g.Warnings = append(g.Warnings, fmt.Sprintf("the sandbox grants %v of memory, where the benchmark allows %v",
			s.Policy.MaxMemory(), planned.allowedMemory()))
	}
	if planned.owedTime != 0 {
		g.Warnings = append(g.Warnings, fmt.Sprintf("the sandbox grants %v, where the benchmark allows %v",
			planned.Timeout, planned.owedTime))
	}
	return g, nil
}

func (s *Scorer) examineImage(ctx context.Context, g *Group) error {
	needs := &g.problem.Runtime
	if !needs.DependsOnPython() {
		return nil
	}
	job := g.probeJob(needs)
	key := g.referenceKey(job)
	result := jobs.Result{Outcome: jobs.Outcome{Status: jobs.Succeeded}}
	var found bool
	var err error
	if result.Stdout, found = s.cached(key); !found {
		if result, err = s.Run(ctx, job); err != nil {
			return err
		}
	}
	if g.image, err = factsOf(&result); err != nil {
		if len(needs.Imported) > 0 {
			g.unscored = err.Error()
		}
		return nil
	}
	s.remember(key, result.Stdout)
	if lacked := g.image.lacked(needs.Imported); len(lacked) > 0 {
		g.unscored = imageLacks + lacked[0]
	}
	if shortfall := g.image.shortfall(needs); shortfall != "" && !s.AcceptImage {
		g.Warnings = append(g.Warnings, shortfall+"; use an image that has it, such as images/rewards")
	}
	return nil
}

func (s *Scorer) runReference(ctx context.Context, g *Group) error {
	tests, needed := judge.ReferenceOf(g.problem.Tests)
	if !needed || g.unscored != "" {
		return nil
	}
	job := g.referenceJob(g.problem, tests, note{})
	key := g.referenceKey(job)
	var found bool
	if g.expected, found = s.cached(key); found {
		return nil
	}
	result, err := (&sequence{job: job}).run(ctx, s.Run)
	if err != nil {
		return err
	}
	g.expected, err = tests.Expected(result)
	failure, failed := (&judge.Options{Expected: g.expected}).ReferenceFailure()
	switch {
	case err != nil:
		g.unscored = "the problem's reference solution gave no expected values: " + err.Error()
	case failed:
		g.unscored = "the problem's reference solution fails in this sandbox: " + failure
	case tests.Reusable(g.expected):
		s.remember(key, g.expected)
	}
	return nil
}

func (s *Scorer) cached(key string) (string, bool) {
	if s.Cache == nil {
		return "", false
	}
	return s.Cache.values.get([2]string{s.Tenant, key})
}

func (s *Scorer) remember(key, value string) {
	if s.Cache != nil && key != "" {
		s.Cache.values.add([2]string{s.Tenant, key}, value, limits.Bytes(len(value)))
	}
}

func (s *sequence) run(ctx context.Context, run Runner) (whole *jobs.Result, err error) {
	for whole == nil && err == nil {
		var result jobs.Result
		if result, err = run(ctx, s.job); err == nil {
			result.Metadata = s.job.Metadata
			whole, err = s.advance(result)
		}
	}
	return whole, err
}

// ErrCompletion is for JSON that is no completion.
var ErrCompletion = errors.New("a completion is a text, or a list of messages of which one is the assistant's")

// CheckCompletion returns the [ErrCompletion] that [Group.Score] would.
func CheckCompletion(completion []byte) error {
	if _, found := textOrReply(completion); !found {
		return ErrCompletion
	}
	return nil
}

// Score judges a completion, which is JSON. It is safe for concurrent use. The error is a [*jobs.FieldError] if the
// completion failed where the sandbox falls short of the benchmark.
func (g *Group) Score(ctx context.Context, completion []byte, run Runner) (Reward, error) {
	reply, found := textOrReply(completion)
	if !found {
		return Reward{}, ErrCompletion
	}
	if g.unscored != "" {
		return g.reward(judge.NoVerdict("%s", g.unscored)), nil
	}
	sample := &Sample{text: strings.ToValidUTF8(reply, "\uFFFD"), field: "completion"}
	sample.code, sample.plan = sample.codeFor(g.problem, &g.settings), g.settings.plan(g.problem, &g.policy)
	if limits.Bytes(len(sample.code.Text)) > maxProgram {
		return g.failure(judge.CompileFailed, fmt.Sprintf("the program is longer than %v", maxProgram)), nil
	}
	if g.problem.Format == format.SWEBench && sample.code.Text == "" {
		return g.reward(judge.EmptyPatch()), nil
	}
	first, err := g.part(sample, 0)
	if err != nil {
		return Reward{}, err
	}
	nextPart := func(last note, result *jobs.Result) (*jobs.Job, error) { return g.nextPart(sample, last, result) }
	result, err := (&sequence{job: *first, nextPart: nextPart}).run(ctx, run)
	if err != nil {
		return Reward{}, err
	}
	choseLanguage := g.problem.Language == "" && g.settings.Language == ""
	if result.Status == jobs.Rejected && result.ErrorField == "language" && choseLanguage {
		return g.failure(judge.CompileFailed, result.Error), nil
	}
	verdict, err := g.verdict(sample, result)
	switch {
	case err != nil || !result.Status.IsVerdict() || verdict.Outcome == judge.Passed:
	case verdict.Outcome == judge.Unscored:
		return g.failure(judge.RuntimeError, strings.TrimPrefix(verdict.Reason, "not scored: ")), nil
	default:
		err = g.checkFailure(sample, &verdict, result)
	}
	return g.reward(verdict), err
}

// checkFailure refuses to score a failure that the sandbox may explain. A null would not do: a trainer would mask it,
// and a model would learn to fail in that way.
func (g *Group) checkFailure(sample *Sample, verdict *judge.Verdict, result *jobs.Result) error {
	refuse := func(reason string, args ...any) error {
		return &jobs.FieldError{Field: "sandbox", Reason: "a completion " + fmt.Sprintf(reason, args...)}
	}
	said, timedOut := *verdict, verdict.Outcome == judge.TimedOut
	for i := range result.Tests { // each case counts towards a partial reward
		if test := &result.Tests[i]; !test.Passed {
			said.Details += "\n" + test.Stderr
			timedOut = timedOut || test.Status == jobs.TimedOut
		}
	}
	switch plan := &sample.plan; {
	case ranOutOfMemory(result) && plan.owedMemory != 0:
		return refuse("ran out of memory in %v, where the benchmark allows %v; raise memory_ceiling_bytes, "+
			"or make a limit count with the request's memory_bytes", g.policy.MaxMemory(), plan.allowedMemory())
	case timedOut && plan.owedTime != 0:
		return refuse("timed out after %v, where the benchmark allows %v; raise timeout_seconds, "+
			"or make a limit count with the request's run_timeout_seconds", plan.Timeout, plan.owedTime)
	}
	lacked := g.image.explains(g.problem, &said)
	if module, isModule := strings.CutPrefix(lacked, imageLacks); isModule {
		if !imports(g.problem.Tests.Program(sample.code), sample.code.Language, module) {
			return nil
		}
	}
	if lacked == "" || g.acceptImage {
		return nil
	}
	return refuse("failed, and the image may be why: %s; use an image such as images/rewards, "+
		"or make such failures count with the request's accept_image", lacked)
}

// imports tells a program that needs a module from one that only says so.
func imports(program, language, module string) bool {
	return (language != "" && language != "python") || source.Mentions(source.Mask(program, "python"), module)
}

// failure is for a completion that its tests did not judge.
func (g *Group) failure(outcome judge.Outcome, reason string) Reward {
	_, isCases := g.problem.Tests.(*judge.Cases)
	return Reward{Passed: new(false), Reward: new(0.0), Outcome: outcome, Reason: reason, Isolated: isCases}
}

func (g *Group) reward(verdict judge.Verdict) Reward {
	reward := Reward{Outcome: verdict.Outcome, Reason: verdict.Reason, Isolated: verdict.Isolated}
	switch {
	case verdict.Outcome == judge.Unscored:
	case verdict.Outcome == judge.Passed:
		reward.Passed, reward.Reward = new(true), new(1.0)
	case g.settings.AllCases && verdict.Cases != nil:
		reward.Passed, reward.Reward = new(false), &verdict.Cases.Share
	default:
		reward.Passed, reward.Reward = new(false), new(0.0)
	}
	return reward
}
