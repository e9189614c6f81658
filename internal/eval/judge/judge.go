// Package judge has the ways in which a sample is tested: each makes jobs of
// a program, and a verdict of their result.
package judge

import (
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Code is a sample's part of a program.
type Code struct {
	Text, Language string
	// Whole is false for a prompt with its completion, which the tests may have to close.
	Whole bool
}

// Options are the same for all that is asked about one sample.
type Options struct {
	// Timeout limits the program, or each of its cases.
	Timeout limits.Seconds
	// Forced says that Timeout is the user's, and replaces those of single cases.
	Forced bool
	// AllCases goes on after a failure.
	AllCases bool
	// Compare and Tolerance are for cases that do not choose for themselves.
	Compare   jobs.Comparison
	Tolerance float64
	// MaxOutput is the sandbox's max_output_bytes, and OutputCeiling the most that a job may ask for.
	MaxOutput, OutputCeiling limits.Bytes
	// MaxTimeout is the sandbox's timeout_seconds, which no limit of a job may pass.
	MaxTimeout limits.Seconds
	// Expected is what [Referenced.Expected] returned.
	Expected string
}

// Tests judge the samples of one problem.
type Tests interface {
	// Program is the text that runs, whose lines a traceback refers to.
	Program(code Code) string
	// Jobs returns one job, or several to run in turn if one cannot hold the
	// cases. They are the same in every run: results files are resumed by their hash.
	Jobs(code Code, options Options) []jobs.Job
	// Arm adds what differs from run to run, and returns the token that Verdict needs.
	Arm(job *jobs.Job, options Options) (token string)
	// Verdict judges a result whose status is the program's own.
	Verdict(result *jobs.Result, token string, options Options) Verdict
}

// Referenced are [Tests] whose problem's reference solution runs before any sample.
type Referenced interface {
	ReferenceJob(options Options) jobs.Job
	// Expected returns what to keep of that job's result, or why it is of no use.
	Expected(result *jobs.Result) (string, error)
	// Reusable reports whether a later run may take this from a cache.
	Reusable(expected string) bool
}
