package eval

import (
	"cmp"
	"fmt"

	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/internal/eval/judge"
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

// judging turns samples into jobs, and results into verdicts. An [Evaluation] and a [Group] share it.
type judging struct {
	settings Settings
	policy   jobs.Policy
	image    imageFacts
	// load returns a sample's problem, and what came of that problem's reference solution.
	load func(*Sample) (problem *format.Problem, expected string, err error)
	// training denies a sample every way to end with no verdict, which would spare it a low reward.
	training bool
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
		OutputCeiling: policy.MaxOutput(), MaxTimeout: policy.TimeoutSeconds,
	}}
	if !p.Forced && p.Timeout < problem.Timeout {
		p.owedTime = problem.Timeout
	}
	if s.Memory != 0 {
		return p
	}
	wanted := cmp.Or(problem.Memory, problem.Room)
	granted := min(wanted, policy.MaxMemory())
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

// allowedMemory words owedMemory.
func (p *plan) allowedMemory() string {
	if p.owedMemory == format.AnyMemory {
		return "any amount"
	}
	return p.owedMemory.String()
}

// place leaves timeout_seconds unset, which gives the most that the sandbox grants.
func (j *judging) place(job *jobs.Job, memory limits.Bytes) {
	job.Sandbox, job.Budget.Memory = j.settings.Sandbox, memory
	if j.policy.Scope.KeepsState() { // samples must not see each other's files
		job.Scope = jobs.ScopeBatch
		if !j.policy.Allows(job.Scope) {
			job.Scope = jobs.ScopeExecution
		}
	}
}

// unarmed returns the sample's jobs as they are in every run.
func (j *judging) unarmed(sample *Sample, problem *format.Problem) []jobs.Job {
	var parts []jobs.Job
	if cases, found := problem.Tests.(*judge.Cases); found && j.training {
		// A job that outlasts timeout_seconds has no verdict. Half is left for waiting and compiling.
		parts = cases.JobsWithin(j.policy.TimeoutSeconds/2, sample.code, sample.plan.Options)
	} else {
		parts = problem.Tests.Jobs(sample.code, sample.plan.Options)
	}
	for i := range parts {
		j.place(&parts[i], sample.plan.memory)
	}
	return parts
}

// arm makes one of the sample's jobs ready to run.
func (j *judging) arm(sample *Sample, problem *format.Problem, expected string, parts []jobs.Job, i int) {
	options := sample.plan.Options
	options.Expected = expected
	note{
		TaskID: judge.Clip(sample.id, 200), Line: sample.line, Key: sample.key, Part: i, Parts: len(parts),
		Token: problem.Tests.Arm(&parts[i], options), MoreMemory: sample.plan.moreMemory,
	}.attach(&parts[i])
}

// part returns one of the sample's jobs, ready to run.
func (j *judging) part(sample *Sample, i int) (*jobs.Job, error) {
	problem, expected, err := j.load(sample)
	if err != nil {
		return nil, err
	}
	parts := j.unarmed(sample, problem)
	j.arm(sample, problem, expected, parts, i)
	return &parts[i], nil
}

// nextPart returns the job that follows one with this result, or nil.
func (j *judging) nextPart(sample *Sample, last note, result *jobs.Result) (*jobs.Job, error) {
	if last.Part+1 >= last.Parts {
		return nil, nil
	}
	problem, _, err := j.load(sample)
	if err != nil {
		return nil, err
	}
	// EvalPlus has a status for the plus inputs, whatever came of the base ones.
	_, runsAll := problem.Tests.(*judge.EvalPlus)
	if !runsAll && (result.Passed == nil || (!*result.Passed && !j.settings.AllCases)) {
		return nil, nil
	}
	return j.part(sample, last.Part+1)
}

// verdict gives none where the sandbox, and not the sample, fell short.
func (j *judging) verdict(sample *Sample, result *jobs.Result) (judge.Verdict, error) {
	if sample.emptyPatch() {
		return judge.EmptyPatch(), nil
	}
	if !result.Status.IsVerdict() {
		return judge.NoVerdict("%s: %s", result.Status, result.Error), nil
	}
	if result.Status == jobs.OutOfDisk && !j.training { // no benchmark sets a limit on the disk
		return judge.NoVerdict("%s: %s", result.Status, result.Error), nil
	}
	problem, expected, err := j.load(sample)
	if err != nil {
		return judge.Verdict{}, err
	}
	options := sample.plan.Options
	options.Expected = expected
	verdict := problem.Tests.Verdict(result, noteOf(result.Metadata).Token, options)
	if j.training || verdict.Outcome == judge.Passed {
		return verdict, nil
	}
	if doubt := j.doubt(sample, problem, &verdict, &options); doubt != "" {
		unscored := judge.NoVerdict("%s", doubt)
		unscored.SWEBench = verdict.SWEBench
		return unscored, nil
	}
	return verdict, nil
}

// doubt says how the sandbox may have caused a failure, or nothing.
func (j *judging) doubt(
	sample *Sample, problem *format.Problem, verdict *judge.Verdict, options *judge.Options,
) string {
	referenceFailure, referenceFailed := options.ReferenceFailure()
	switch lacked := j.image.explains(problem, verdict); {
	case verdict.Outcome == judge.OutOfMemory && sample.plan.owedMemory != 0:
		return fmt.Sprintf("out of memory in a sandbox that grants %v, where the benchmark allows %v; "+
			"raise its memory_bytes, or make a limit count with --memory",
			j.policy.MaxMemory(), sample.plan.allowedMemory())
	case verdict.Outcome == judge.TimedOut && sample.plan.owedTime != 0:
		return fmt.Sprintf("timed out in a sandbox that grants %v, where the benchmark allows %v; "+
			"raise its timeout_seconds, or make a limit count with --timeout",
			options.Timeout, sample.plan.owedTime)
	case lacked != "":
		return lacked
	case referenceFailed:
		return referenceAlsoFails + referenceFailure
	}
	return ""
}

const referenceAlsoFails = "the problem's reference solution also fails in this sandbox: "

// referenceJob runs the problem's own solution under the benchmark's limits: the user's are for samples.
func (j *judging) referenceJob(problem *format.Problem, tests judge.Referenced, reminder note) jobs.Job {
	job := tests.ReferenceJob(new(Settings).plan(problem, &j.policy).Options)
	j.place(&job, 0)
	if j.policy.MaxMemory() > j.policy.Budget.Memory {
		reminder.MoreMemory = j.policy.MaxMemory()
	}
	reminder.attach(&job)
	return job
}
