package eval

import (
	"encoding/json"
	"slices"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// note is a job's metadata, which comes back with its result and never enters a container.
type note struct {
	TaskID string `json:"task_id"`
	Line   int    `json:"line"`
	// Key is the same for a sample in every run of the same command.
	Key        string       `json:"key,omitempty"`
	Part       int          `json:"part,omitempty"`
	Parts      int          `json:"parts,omitempty"`
	Token      string       `json:"token,omitempty"`
	MoreMemory limits.Bytes `json:"more_memory,omitzero"`
	// Settled marks a job that stands for a sample whose verdict needs no run. It is never submitted.
	Settled bool `json:"settled,omitempty"`
}

type metadata struct {
	Note note `json:"sandq_eval"`
}

func (n note) attach(job *jobs.Job) { job.Metadata, _ = json.Marshal(metadata{n}) }

// noteOf is zero for a job that is not a sample's.
func noteOf(written json.RawMessage) note {
	var found metadata
	_ = json.Unmarshal(written, &found)
	return found.Note
}

// sequence chooses the jobs of one sample. It may take several: its cases may not fit in one, or
// it may need more memory than it first got.
type sequence struct {
	// job is the one to run now.
	job jobs.Job
	// nextPart, if set, returns the part that follows, or nil.
	nextPart func(last note, result *jobs.Result) (*jobs.Job, error)
	// sum has the parts that have ended.
	sum *jobs.Result
}

// advance takes the result of s.job. It returns that of the whole sequence, or nil if s.job is now the next to run.
func (s *sequence) advance(result jobs.Result) (*jobs.Result, error) {
	if !result.Status.IsVerdict() {
		return &result, nil
	}
	last := noteOf(s.job.Metadata)
	if last.MoreMemory > s.job.Budget.Memory && ranOutOfMemory(&result) {
		s.job.Budget.Memory = last.MoreMemory
		return nil, nil
	}
	s.sum = new(joined(s.sum, result))
	if s.nextPart == nil {
		return s.sum, nil
	}
	next, err := s.nextPart(last, &result)
	if err != nil || next == nil {
		return s.sum, err
	}
	// These stay as whoever submitted the first job chose them.
	next.ID, next.Tenant, next.Priority = s.job.ID, s.job.Tenant, s.job.Priority
	next.Scope, next.Batch, next.Budget.Memory = s.job.Scope, s.job.Batch, s.job.Budget.Memory
	s.job = *next
	return nil, nil
}

func ranOutOfMemory(result *jobs.Result) bool {
	killed := func(test jobs.TestResult) bool { return test.Status == jobs.OutOfMemory }
	return result.Status == jobs.OutOfMemory || slices.ContainsFunc(result.Tests, killed)
}

// joined is the result that one job with the cases of both would have had.
func joined(earlier *jobs.Result, later jobs.Result) jobs.Result {
	if earlier == nil {
		return later
	}
	if earlier.Passed == nil || !*earlier.Passed {
		later.Outcome, later.Passed, later.Error = earlier.Outcome, earlier.Passed, earlier.Error
	}
	later.Tests = slices.Concat(earlier.Tests, later.Tests)
	later.Timing.RunMS += earlier.Timing.RunMS
	later.Usage.CPUMS += earlier.Usage.CPUMS
	return later
}
