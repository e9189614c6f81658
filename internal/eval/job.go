package eval

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/eval/harness"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	sampleTimeout limits.Seconds = 3
	caseTimeout   limits.Seconds = 10
	// harnessOutput holds a report and a traceback.
	harnessOutput = 32 * limits.KiB
)

// Settings are the user's choices; the zero value has the defaults.
type Settings struct {
	Sandbox string
	// Timeout limits each sample's program, or each of its stdin cases.
	Timeout limits.Seconds
	// These apply to stdin/stdout problems that do not choose for themselves.
	Language  string
	Compare   jobs.Comparison
	Tolerance float64
}

// job leaves timeout_seconds unset, which gives the most that the sandbox grants.
func (s *Settings) job(sample *Sample, policy *jobs.Policy) jobs.Job {
	p := sample.problem
	job := jobs.Job{Sandbox: s.Sandbox}
	if policy.Scope.Retained() { // samples must not see each other's files
		if job.Scope = jobs.ScopeBatch; !policy.Allows(job.Scope) {
			job.Scope = jobs.ScopeExecution
		}
	}
	if len(p.cases) == 0 {
		job.Language, job.RunTimeoutSeconds = p.language, cmp.Or(s.Timeout, sampleTimeout)
		job.MaxOutputBytes = min(harnessOutput, policy.MaxOutputBytes)
		harness.Wrap(&job, sample.program())
		return job
	}
	job.Code = cmp.Or(sample.code, "\n") // an empty answer is a wrong one, not an invalid job
	job.Language = cmp.Or(sample.language, p.language, languageName(s.Language))
	job.Tests, job.StopOnFailure, job.RunTimeoutSeconds = p.cases, true, cmp.Or(s.Timeout, caseTimeout)
	if job.Compare = cmp.Or(p.compare, s.Compare); job.Compare == jobs.CompareFloats {
		job.Tolerance = cmp.Or(p.tolerance, s.Tolerance)
	}
	return job
}

func (s *Settings) item(sample *Sample, policy *jobs.Policy) batch.Item[*Sample] {
	item := batch.Item[*Sample]{Line: sample.line, Err: sample.err, Value: sample, Basis: sample.row}
	if sample.err != nil {
		return item
	}
	item.Job = s.job(sample, policy)
	// The basis leaves out the token, which differs in every run. It holds the
	// whole row, which is copied to the results and which the window must count.
	hash := sha256.New()
	item.Err = json.NewEncoder(hash).Encode(&item.Job)
	item.Basis = fmt.Appendf(nil, "%d %x %s", formatVersion, hash.Sum(nil), []byte(sample.row))
	if len(item.Job.Tests) == 0 {
		sample.token = harness.Arm(&item.Job)
	}
	return item
}
