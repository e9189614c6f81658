// Package apart runs Python tests that are code in a process that the sample
// cannot read, trace, patch or feed modules to. The program is in python/, and
// docs/evaluate/tests.md says what the tests see of the sample.
package apart

import (
	"crypto/rand"
	"embed"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/sandq/sandq/jobs"
)

//go:embed python/*.py
var sources embed.FS

// Harness is the Python program that an [Exec] runs.
var Harness = join(
	"crossing", "handles", "link", "report", "asserts", "names", "minipytest", "collect", "together", "main")

// join makes one module of several, each of which imports only earlier ones.
func join(names ...string) []byte {
	ownImport := regexp.MustCompile(`(?m)^from (__future__|` + strings.Join(names, "|") + `) import .*\n`)
	module := []byte("from __future__ import annotations\n")
	for _, name := range names {
		source, err := sources.ReadFile("python/" + name + ".py")
		if err != nil {
			panic(err)
		}
		module = append(module, ownImport.ReplaceAll(source, nil)...)
	}
	return module
}

// Exec runs [Harness] once, from a clean folder with the job's files. It passes
// stderr to reports, and returns how the process ended, with its stdout.
type Exec func(stdin []byte, reports func(data []byte) (more bool)) (end jobs.Outcome, why string, err error)

// Verdict is what became of a job's tests.
type Verdict struct {
	// Outcome is the process's if that was stopped, and otherwise the first failed test's.
	Outcome jobs.Outcome
	Why     string
	Tests   []jobs.TestResult
	Passed  bool
	// Apart is true if the tests had their own process. Whether the container
	// protects one process from another is for the caller to say.
	Apart bool
}

// Run runs a job's test_code. Tests that no sample could pass are a [*jobs.FieldError].
func Run(job *jobs.Job, exec Exec) (Verdict, error) {
	if err := checkPytest(job.TestCode); err != nil {
		return Verdict{}, err
	}
	apart := job.TestIsolation != jobs.IsolationOff && !NeedsOneProcess(job.TestCode)
	verdict, err := runOnce(job, apart, exec)
	if err == nil && apart && !verdict.Passed && job.TestIsolation == jobs.IsolationProbe {
		return runOnce(job, false, exec)
	}
	return verdict, err
}

func runOnce(job *jobs.Job, apart bool, exec Exec) (Verdict, error) {
	report := report{token: rand.Text(), stopsOnFailure: job.StopOnFailure, reported: map[string]int{}}
	input, err := json.Marshal(map[string]any{
		"token": report.token, "code": job.Code, "tests": job.TestCode, "modules": modules(job.Files),
		"stop_on_failure": job.StopOnFailure,
	})
	if err != nil {
		return Verdict{}, err
	}
	place := "T"
	if apart {
		place = "A"
	}
	end, why, err := exec(append([]byte(place), input...), report.feed)
	if err != nil {
		return Verdict{Outcome: end}, err
	}
	return report.verdict(end, why)
}

// modules are the Python files among a job's, by the name that imports each.
func modules(files map[string]string) map[string]string {
	found := map[string]string{}
	for path, source := range files {
		if name, isPython := strings.CutSuffix(strings.TrimPrefix(path, "./"), ".py"); isPython {
			found[strings.ReplaceAll(name, "/", ".")] = source
		}
	}
	return found
}
