package judge_test

import (
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
)

func echoes(p *process) {
	if len(p.Stdin) == 0 {
		p.quit(1, "no input")
	}
	p.print(string(p.Stdin))
}

// checked is a job with a case for each input, whose answer is 6.
func checked(checker jobs.Checker, inputs ...string) jobs.Job {
	job := scripts("6", inputs...)
	job.Checker = &checker
	return job
}

// divides is a testlib checker that accepts a divisor of the answer, and crashes on what is no number.
func divides(p *process) {
	answer, _ := strconv.Atoi(p.file("sandq-case/answer"))
	output, err := strconv.Atoi(p.file("sandq-case/output"))
	if err != nil {
		p.quit(70, "ValueError: invalid literal")
	}
	if answer%output != 0 {
		p.quit(1, fmt.Sprintf("%d does not divide %d", output, answer))
	}
}

var anyChecker = jobs.Checker{Code: "checker", Language: "sh"}

func TestACheckerJudgesEachCaseThatSucceeded(t *testing.T) {
	f := newFake(echoes)
	f.checker = divides
	result := f.expect(t, jobs.Failed, checked(anyChecker, "2", "4", "", "3"))
	assert.Equal(t, []string{"passed", "succeeded", "failed", "passed"}, verdicts(result))
	assert.Equal(t, "4 does not divide 6", result.Tests[1].Message)
}

func TestACheckersOwnFailureIsNoVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(echoes)
		f.checker = followsSource
		for want, checker := range map[string]jobs.Checker{
			"exited with 3":       {Code: "exit 3"},
			"Kattis's protocol":   {Code: "exit 0", Protocol: jobs.ProtocolKattis},
			"SIGABRT":             {Code: "signal 6"},
			"run_timeout_seconds": {Code: "compute 1h", RunTimeoutSeconds: 0.1},
			"ran out of memory":   {Code: "oom"},
			"container failed":    {Code: "break"},
		} {
			checker.Language = "sh"
			result := f.expect(t, jobs.Error, checked(checker, "2"))
			assert.Contains(t, result.Error, want)
			assert.Nil(t, result.Passed)
		}
		f.checker = func(p *process) { p.exit.Cause = supervisor.NotFound }
		assert.Equal(t, "checker.language", f.expect(t, jobs.Rejected, checked(anyChecker, "2")).ErrorField)
	})
}

func TestACaseWhoseCheckersContainerBreaksRunsAgain(t *testing.T) {
	f := newFake(echoes)
	f.checker = breaking(2, divides)
	assert.Equal(t, []string{"passed", "succeeded"}, verdicts(f.expect(t, jobs.Succeeded, checked(anyChecker, "2", "4"))))
}
