// Package jobrules identifies jobs that this version treats differently from the first release,
// whose workers and results files may still be in use.
package jobrules

import (
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/language"
	"github.com/sandq/sandq/jobs"
)

// UsesNewFields reports whether the job has fields that a worker of the first release would ignore,
// so that it must not go to one.
func UsesNewFields(job *jobs.Job) bool {
	first := []jobs.Comparison{"", jobs.CompareLines, jobs.CompareExact, jobs.CompareTokens, jobs.CompareFloats}
	return len(job.Args) > 0 || len(job.CompileArgs) > 0 || job.Function != "" || job.ReturnValues ||
		job.Checker != nil || job.Interactor != nil || job.TestsTimeoutSeconds != 0 || !slices.Contains(first, job.Compare) ||
		job.Context != "" ||
		job.Cwd != "" || job.User != "" || job.MergeOutput || job.Budget.Disk != 0 || job.Lease != nil || job.StartOnly ||
		slices.ContainsFunc(job.Tests, func(test jobs.Test) bool {
			return test != jobs.Test{Stdin: test.Stdin, ExpectedStdout: test.ExpectedStdout}
		})
}

// Corrected reports whether the first release could give the job a wrong verdict that this version
// corrects. It is part of a job's fingerprint in a results file, so that resuming reruns only such
// jobs.
func Corrected(job *jobs.Job) bool {
	name := language.Canonical(job.Language)
	return job.Compare == jobs.CompareFloats || (name == "java" && strings.Contains(job.Code, "assert")) ||
		language.Adapted(name, job.Code, job.Files)
}
