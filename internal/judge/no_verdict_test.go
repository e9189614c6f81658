package judge_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// These tests are the ways in which a wrong program might earn itself no verdict.

func TestOutputThatCrashesASoundCheckerIsWrong(t *testing.T) {
	f := newFake(echoes)
	f.checker = divides
	job := checked(anyChecker, "three", "3")
	result := f.expect(t, jobs.Succeeded, job)
	assert.Equal(t, []string{"succeeded", "passed"}, verdicts(result))
	assert.Contains(t, result.Tests[0].Message, "ValueError")

	f.checker = func(p *process) { p.follow(p.file("sandq-case/output")) }
	job.Tests = []jobs.Test{{Stdin: "oom", ExpectedStdout: "exit 0"}}
	assert.False(t, *f.expect(t, jobs.Succeeded, job).Passed)
	job.Tests[0].ExpectedStdout = "signal 6"
	f.expect(t, jobs.Error, job)
}

// breakdowns are ways in which a checker or an interactor can fail on what it has read.
var breakdowns = []string{"exit 70", "exit 9", "signal 11", "oom", "compute 1h"}

func TestOutputThatCrashesACheckerIsWrongWithNoAnswerToTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, job := newFake(echoes), checked(anyChecker, "three")
		for _, job.Tests[0].ExpectedStdout = range []string{"", "not an output"} {
			for _, breakdown := range append(breakdowns, "exit 3") {
				f.checker = func(p *process) {
					if p.output() == "three" {
						p.follow(breakdown)
					}
					p.quit(1, "")
				}
				assert.False(t, *f.expect(t, jobs.Succeeded, job).Passed, breakdown)

				f.checker = func(p *process) { p.follow(breakdown) }
				assert.Contains(t, f.expect(t, jobs.Error, job).Error, "the checker", "it reads nothing")
			}
		}
		job.Tests[0].ExpectedStdout = ""
		for _, breakdown := range breakdowns {
			f.checker = func(p *process) { p.output(); p.follow(breakdown) }
			assert.False(t, *f.expect(t, jobs.Succeeded, job).Passed, "on every wrong output: "+breakdown)
		}
	})
}

func TestAnyCrashOfAnInteractorOnWhatItReadIsAWrongAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, breakdown := range breakdowns {
			f := interactive(func(p *process) { p.follow("print 21; read;" + breakdown) })
			for _, script := range []string{"print 0", "exit 0"} {
				assert.False(t, *f.expect(t, jobs.Succeeded, talking(script)).Passed, "%s after %s", breakdown, script)
			}
			assert.NotNil(t, f.judge(talking("print 0; sleep 1h")).Passed, breakdown)
		}
		if !testing.Short() {
			floods := interactive(func(p *process) { p.follow("print 21; read; write 68000000; write 1") })
			assert.False(t, *floods.expect(t, jobs.Succeeded, talking("exit 0")).Passed)
		}
	})
}

// trusting is an interactor that, like Python's int(input()), crashes on anything but a number.
func trusting(p *process) {
	for {
		p.print("21\n")
		switch p.readLine() {
		case "42":
			return
		case "0":
		case "":
			p.quit(70, "EOFError: EOF when reading a line")
		default:
			p.quit(70, "ValueError: invalid literal for int()")
		}
	}
}

func TestAProgramThatCrashesItsInteractorHasAVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for script, want := range map[string]string{
			answers:                   "passed",
			"exit 1":                  "failed",
			"compute 1h":              "timed_out",
			"sleep 1h":                "timed_out",
			"oom":                     "out_of_memory",
			"write 2000000":           "output_limit_exceeded",
			"exit 0":                  "succeeded",
			"print three; read; read": "succeeded",

			strings.Repeat("read; sleep 300ms; print 0;", 99): "timed_out",
		} {
			result := interactive(trusting).judge(talking(script))
			assert.Equal(t, []string{want}, verdicts(result), "%.40s: %s", script, result.Error)
		}

		endless := talking("compute 1h")
		endless.RunTimeoutSeconds = 0
		interactive(trusting).expect(t, jobs.TimedOut, endless)
	})
}

func TestAnInteractorsOwnFaultsAreNotTheProgramsEvenThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, interactor := range map[string]func(*process){
			"it cannot parse its own files": func(p *process) { p.quit(70, "ValueError: invalid literal") },
			"it has a bug":                  func(p *process) { p.follow("print 21; read"); p.quit(3, "NameError: x") },
		} {
			assert.Equal(t, jobs.Error, interactive(interactor).judge(talking(answers)).Status, name)
		}
		slow := interactive(func(p *process) { p.follow(strings.Repeat("sleep 300ms; print 1; read;", 99)) })
		slow.expect(t, jobs.Error, talking(strings.Repeat("read; print 0;", 99)))
	})
}

func TestAWrongProgramThatUsesUpTheTimeoutKeepsItsVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, job := newFake(followsStdin), scripts("1", slices.Repeat([]string{"compute 1h"}, 200)...)
		job.TimeoutSeconds = 9
		result := f.expect(t, jobs.TimedOut, job)
		assert.Len(t, result.Tests, 4)
		assert.False(t, *result.Passed)

		job.Tests = scripts("1", slices.Repeat([]string{"compute 1900ms; print 1"}, 200)...).Tests
		assert.Nil(t, f.expect(t, jobs.Expired, job).Passed, "a right one only ran out of our time")

		job = checked(anyChecker, "print 1", "print 1", "print 1")
		job.TimeoutSeconds = 9
		f.checker = func(p *process) { p.sleep(4 * time.Second); p.quit(1, "") }
		assert.False(t, *f.expect(t, jobs.Succeeded, job).Passed, "nor does slowing the checker help")
		f.waited = 4900 * time.Millisecond
		f.expect(t, jobs.Expired, job)
	})
}

func TestAProgramThatCrashesEveryContainerHasFailed(t *testing.T) {
	result := newFake(followsStdin).expect(t, jobs.Failed, scripts("1", "print 1", "print 1; crash", "crash"))
	assert.Equal(t, []string{"passed", "failed"}, verdicts(result))
	assert.Equal(t, "case 2: the program crashed 3 containers in a row", result.Error)
	assert.False(t, *newFake(harness(obeys)).expect(t, jobs.Failed, calling("", "crash", "")).Passed)

	for status, tries := range map[jobs.Status][]string{
		jobs.Failed:    {"crash", "crash", "crash"},
		jobs.Error:     {"crash", "break", "crash"},
		jobs.Succeeded: {"crash", "crash", "exit 0"},
	} {
		f := newFake(func(p *process) {
			script := tries[0]
			tries = tries[1:]
			p.follow(script)
		})
		f.expect(t, status, jobs.Job{Code: "code"})
	}
}

func TestOnlyAProcessWithoutTheProgramCanBlameTheArguments(t *testing.T) {
	f := newFake(harness(func(p *process, argument string) {
		hasProgram := strings.Contains(string(p.Stdin), `"code":"code"`)
		if argument == "unhashable" || (argument == "forge" && hasProgram) {
			p.report("unreadable", `"unhashable type"`)
			p.quit(1, "")
		}
		p.report("returned", "1")
	}))
	assert.Equal(t, []string{"passed", "failed", "passed"}, verdicts(f.expect(t, jobs.Failed, calling("", "forge", ""))))
	assert.Equal(t, "tests.1.args", f.expect(t, jobs.Rejected, calling("", "unhashable")).ErrorField)
}

func TestWrongValuesThatFillTheResultKeepTheirVerdict(t *testing.T) {
	testenv.Heavy(t, "66 MiB of values")
	value := `"` + strings.Repeat("x", 33<<20) + `"`
	job := calling("", "")
	job.ReturnValues = true
	result := newFake(harness(func(p *process, _ string) { p.report("returned", value) })).expect(t, jobs.Succeeded, job)
	assert.False(t, *result.Passed)
	assert.Equal(t, []int{len(value), 0}, []int{len(result.Tests[0].Value), len(result.Tests[1].Value)})
}

func TestACompiledProgramThatCannotStartIsItsOwnFault(t *testing.T) {
	f := compiling()
	f.program = func(p *process) { p.exit.Cause, p.exit.Detail = supervisor.NotFound, "exec format error" }
	f.expect(t, jobs.Failed, jobs.Job{Language: "c", Code: ";"})
	f.expect(t, jobs.Rejected, jobs.Job{Language: "java", Code: ";"})

	for size, want := range map[int]jobs.Status{10 << 20: jobs.Rejected, 20 << 20: jobs.CompileFailed} {
		f.builds.Clear()
		f.compiler = func(p *process) {
			p.exit.Files = []supervisor.File{{Path: "main", Data: make([]byte, size), Executable: true}}
		}
		f.expect(t, want, jobs.Job{Language: "c", Code: ";", Budget: limits.Budget{Memory: 32 * limits.MiB}})
	}
}
