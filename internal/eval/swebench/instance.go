// Package swebench has the rules of SWE-bench's harness: how a patch is applied and tested, how the log is
// graded, and which reports are written.
package swebench

import (
	_ "embed"
	"regexp"
	"slices"
	"strings"
)

// Instance is a row of SWE-bench.
type Instance struct {
	Image, EvalScript string
	// Patch is the gold patch, and TestPatch the one with which EvalScript adds the tests.
	Patch, TestPatch       string
	FailToPass, PassToPass []string
	Parser                 Parser
	// FailOnly counts a test as passed unless the log says FAILED.
	FailOnly bool
}

// Where the harness puts its two files, from the container's root.
const (
	PatchFile  = "tmp/patch.diff"
	ScriptFile = "eval.sh"
)

// The harness finds its way in a log by these. Since the log also shows the patch and what its code prints, a run
// follows each of its own with a seal: a text that no patch can foresee.
const (
	applied     = ">>>>> Applied Patch"
	applyFailed = ">>>>> Patch Apply Failed"
	testsStart  = ">>>>> Start Test Output"
	testsEnd    = ">>>>> End Test Output"
	exitCode    = ">>>>> Test Exit Code"
)

// faults make a log invalid.
var faults = []string{applyFailed, ">>>>> Reset Failed", ">>>>> Tests Errored", ">>>>> Tests Timed Out"}

// Script is eval_script as the harness runs it: traced, and reporting the tests' exit code.
func (i *Instance) Script(seal string) string {
	header := []string{"#!/bin/bash", "set -uxo pipefail"}
	lines := slices.DeleteFunc(strings.Split(strings.TrimSpace(i.EvalScript), "\n"), func(line string) bool {
		return slices.Contains(header, line)
	})
	if end := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, testsEnd) }); end >= 0 {
		lines = slices.Replace(lines, end, end+1,
			"SWEBENCH_TEST_EXIT_CODE=$?", lines[end], `echo "`+exitCode+`: $SWEBENCH_TEST_EXIT_CODE"`)
	}
	script := strings.Join(append(header, lines...), "\n") + "\n"
	for _, marker := range append([]string{testsStart, testsEnd, exitCode}, faults...) {
		script = strings.ReplaceAll(script, marker, marker+seal)
	}
	return script
}

//go:embed apply.sh
var applyAndTest string

// runnerFiles decide which tests run and what is said of them. No solution needs to change one.
var runnerFiles = []string{
	"*/conftest.py", "*/sitecustomize.py", "*/usercustomize.py", "*/pytest.ini", "*/.pytest.ini", "*/tox.ini",
	"*/runtests.py", "./bin/test", "./pytest.py",
}

// Command applies [PatchFile] and runs [ScriptFile]. In between, it undoes what the patch did to the tests and their
// runner, but for files that the gold patch changes too.
func (i *Instance) Command(seal string) []string {
	command := []string{"bash", "-c", applyAndTest, "apply.sh", seal, "("}
	for n, pattern := range slices.Concat(runnerFiles, pathPatterns(i.TestPatch)) {
		if n > 0 {
			command = append(command, "-o")
		}
		command = append(command, "-path", pattern)
	}
	command = append(command, ")")
	for _, pattern := range pathPatterns(i.Patch) {
		command = append(command, "!", "-path", pattern)
	}
	return command
}

var (
	changedFile = regexp.MustCompile(`(?m)^(?:--- a/|\+\+\+ b/|rename (?:from|to) )([^\t\r\n\x00]+)`)
	wildcard    = regexp.MustCompile(`[][*?\\]`)
)

// pathPatterns has a pattern of find for each file that one of the row's own patches changes.
func pathPatterns(patch string) (patterns []string) {
	for _, match := range changedFile.FindAllStringSubmatch(patch, -1) {
		patterns = append(patterns, "./"+wildcard.ReplaceAllString(match[1], `\$0`))
	}
	return slices.Compact(patterns)
}

// DefaultImage is the name under which SWE-bench publishes an instance's image.
func DefaultImage(id string) string {
	return "swebench/sweb.eval.x86_64." + strings.ToLower(strings.ReplaceAll(id, "__", "_1776_")) + ":latest"
}
