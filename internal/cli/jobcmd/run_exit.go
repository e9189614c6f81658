package jobcmd

import (
	"fmt"
	"strings"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/jobs"
)

// exitCodes follow timeout (124), docker run (125) and the shell (130, 137)
// where those have a convention.
var exitCodes = map[jobs.Status]int{
	jobs.OutOfDisk:           117,
	jobs.Lost:                119,
	jobs.Expired:             120,
	jobs.Rejected:            121,
	jobs.CompileFailed:       122,
	jobs.OutputLimitExceeded: 123,
	jobs.TimedOut:            124,
	jobs.Error:               125,
	jobs.Cancelled:           130,
	jobs.OutOfMemory:         137,
}

// exitWrongAnswer is for a program that ran well on its cases, and did not pass them all.
const exitWrongAnswer = 118

// exitFor is the program's own exit code, or the status's with the reason.
func exitFor(result *jobs.Result) error {
	switch {
	case result.Status == jobs.Succeeded && result.Passed != nil && !*result.Passed:
		return &cli.ExitError{Code: exitWrongAnswer}
	case result.Status == jobs.Succeeded:
		return nil
	case result.Status == jobs.Failed && result.ExitCode != nil && result.Signal != "":
		return &cli.ExitError{Code: *result.ExitCode, Err: fmt.Errorf("the program was ended by %s", result.Signal)}
	case result.Status == jobs.Failed && result.ExitCode != nil:
		return &cli.ExitError{Code: *result.ExitCode}
	}
	why := string(result.Status)
	if result.Error != "" {
		why += ": " + strings.Join(strings.Fields(result.Error), " ")
	}
	code, known := exitCodes[result.Status]
	if !known {
		code = cli.ExitFailure
	}
	return &cli.ExitError{Code: code, Err: fmt.Errorf("%s", why)}
}
