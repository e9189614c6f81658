package eval

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/source"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Settings are the user's choices; the zero value has the defaults.
type Settings struct {
	Sandbox string
	// Timeout and Memory replace the limits of the benchmark and of its problems.
	Timeout limits.Seconds
	Memory  limits.Bytes
	// Extract takes each program out of a chat reply.
	Extract bool
	// AllCases goes on after a failure, to learn each sample's share of cases.
	AllCases bool
	// These apply to stdin/stdout problems that do not choose for themselves.
	Language  string
	Compare   jobs.Comparison
	Tolerance float64
}

// plan has the limits of a problem's samples in one sandbox.
type plan struct {
	judge.Options
	// A job starts with memory, where zero is the sandbox's budget. If it runs
	// out, it runs again with moreMemory: few need it, and all would pay for it.
	memory, moreMemory limits.Bytes
	// These are set if the sandbox grants less than the benchmark does. Reaching
	// such a limit is no verdict.
	owedTime   limits.Seconds
	owedMemory limits.Bytes
}

func (s *Settings) plan(problem *format.Problem, policy *jobs.Policy) plan {
	p := plan{memory: s.Memory, Options: judge.Options{
		Timeout: cmp.Or(s.Timeout, min(problem.Timeout, policy.TimeoutSeconds)), Forced: s.Timeout != 0,
		AllCases: s.AllCases, Compare: s.Compare, Tolerance: s.Tolerance, MaxOutput: policy.MaxOutputBytes,
	}}
	if !p.Forced && p.Timeout < problem.Timeout {
		p.owedTime = problem.Timeout
	}
	if s.Memory != 0 {
		return p
	}
	wanted := cmp.Or(problem.Memory, problem.Room)
	granted := min(wanted, policy.MostMemory())
	if granted < wanted {
		p.owedMemory = wanted
	}
	if problem.Memory != 0 {
		p.memory = granted
	} else if granted > policy.Budget.Memory {
		p.moreMemory = granted
	}
	return p
}

// place leaves timeout_seconds unset, which gives the most that the sandbox grants.
func (r *run) place(job *jobs.Job, memory limits.Bytes) {
	job.Sandbox, job.Budget.Memory = r.Sandbox, memory
	if r.policy.Scope.Retained() { // samples must not see each other's files
		if job.Scope = jobs.ScopeBatch; !r.policy.Allows(job.Scope) {
			job.Scope = jobs.ScopeExecution
		}
	}
}

// unarmed returns the sample's jobs as they are in every run.
func (r *run) unarmed(sample *Sample, problem *format.Problem) []jobs.Job {
	parts := problem.Tests.Jobs(sample.code, sample.plan.Options)
	for i := range parts {
		r.place(&parts[i], sample.plan.memory)
	}
	return parts
}

// arm makes the jobs ready to run.
func (r *run) arm(sample *Sample, problem *format.Problem, parts []jobs.Job, options judge.Options) {
	for i := range parts {
		note{
			TaskID: judge.Clip(sample.id, 200), Line: sample.line, Key: sample.key, Part: i, Parts: len(parts),
			Token: problem.Tests.Arm(&parts[i], options), MoreMemory: sample.plan.moreMemory, Glance: options.Glance,
		}.attach(&parts[i])
	}
}

// testsOf returns the sample's problem, and the options with its expected values.
func (r *run) testsOf(sample *Sample) (problem *format.Problem, options judge.Options, err error) {
	options = sample.plan.Options
	if problem, err = r.Problems.load(sample.task); err == nil {
		options.Expected, err = r.expected.of(sample.task)
	}
	return problem, options, err
}

// sequel is the sample's next part or, after a glance that found no fault, its whole run.
func (r *run) sequel(sample *Sample, last note, result *jobs.Result) (*jobs.Job, error) {
	problem, options, err := r.testsOf(sample)
	if err != nil {
		return nil, err
	}
	next := last.Part
	if tests, glanced := problem.Tests.(*judge.EvalPlus); glanced {
		if !last.Glance || tests.Conclusive(result, options) {
			return nil, nil
		}
		options.Glance = false
	} else if next++; next == last.Parts || result.Passed == nil || (!*result.Passed && !r.AllCases) {
		return nil, nil
	}
	parts := r.unarmed(sample, problem)
	r.arm(sample, problem, parts, options)
	return &parts[next], nil
}

// items returns an item for each of the sample's jobs, or one that says why it has none.
func (r *run) items(sample *Sample, number int) []batch.Item[*Sample] {
	item := batch.Item[*Sample]{Line: sample.line, Err: sample.err, Value: sample, Basis: sample.row}
	var parts []jobs.Job
	if item.Err == nil {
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
	problem, options, err := r.testsOf(sample)
	if err != nil {
		return nil, nil, err
	}
	sample.code, sample.plan = sample.codeFor(problem, &r.Settings), r.plan(problem, &r.policy)
	sample.plan.Glance = sample.task.computed && r.attached && !r.AllCases
	parts = r.unarmed(sample, problem)
	hash := sha256.New()
	for i := range parts {
		if err := json.NewEncoder(hash).Encode(&parts[i]); err != nil {
			return nil, nil, err
		}
	}
	sample.key = fmt.Sprintf("%d.%.12x", number, hash.Sum(nil))
	if p := sample.plan; p.moreMemory != 0 || p.owedMemory != 0 || p.owedTime != 0 || r.AllCases || r.Extract {
		_, _ = fmt.Fprint(hash, p.moreMemory, p.owedMemory, p.owedTime, r.AllCases, r.Extract)
	}
	basis = fmt.Appendf(nil, "%d %x %s", formatVersion, hash.Sum(nil), []byte(sample.row))
	planned := sample.plan.Options
	planned.Expected = options.Expected
	r.arm(sample, problem, parts, planned)
	return parts, basis, nil
}

// judge gives no verdict where the sandbox, and not the sample, fell short.
func (r *run) judge(sample *Sample, result *jobs.Result) (judge.Verdict, error) {
	if !result.Status.IsVerdict() {
		return judge.NoVerdict("%s: %s", result.Status, result.Error), nil
	}
	problem, options, err := r.testsOf(sample)
	if err != nil {
		return judge.Verdict{}, err
	}
	verdict := problem.Tests.Verdict(result, noteOf(result.Metadata).Token, options)
	referenceFailure, referenceFailed := options.ReferenceFailure()
	switch module := missingModule(&verdict); {
	case verdict.Outcome == judge.OutOfMemory && sample.plan.owedMemory != 0:
		return judge.NoVerdict("out of memory in a sandbox that grants %v, where the benchmark allows %v; "+
			"raise its memory_bytes, or make a limit count with --memory", r.policy.MostMemory(), sample.plan.owedMemory), nil
	case verdict.Outcome == judge.TimedOut && sample.plan.owedTime != 0:
		return judge.NoVerdict("timed out in a sandbox that grants %v, where the benchmark allows %v; "+
			"raise its timeout_seconds, or make a limit count with --timeout", options.Timeout, sample.plan.owedTime), nil
	case module != "" && source.Mentions(problem.Needs, word.FindString(module)):
		return judge.NoVerdict("%s%s", imageLacks, module), nil
	case verdict.Outcome != judge.Passed && referenceFailed:
		return judge.NoVerdict("the problem's reference solution also fails in this sandbox: %s", referenceFailure), nil
	}
	return verdict, nil
}

const imageLacks = "the problem needs a module that the image lacks: "

var (
	word = regexp.MustCompile(`\w+`)
	// notFound knows the words of Python, Node, GCC, Java, Rust, Perl, Lua and Ruby.
	notFound = regexp.MustCompile(`No module named \\?'([\w-]+)|Cannot find module '([\w@/.-]+)'|fatal error: ([\w/.+-]+): No such file|` +
		`package ([\w.]+) does not exist|unresolved import .(\w+)|Can't locate ([\w/]+)\.pm|module '([\w.]+)' not found|` +
		`cannot load such file -- ([\w/-]+)|` + imageLacks + `(\S+)`)
)

// missingModule names the module or header that a sample failed for, or nothing.
func missingModule(verdict *judge.Verdict) string {
	if verdict.Outcome == judge.Passed {
		return ""
	}
	if match := notFound.FindStringSubmatch(verdict.Result + "\n" + verdict.Details); match != nil {
		return strings.Join(match[1:], "")
	}
	return ""
}
