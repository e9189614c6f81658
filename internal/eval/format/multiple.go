package format

import (
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/source"
	"github.com/sandq/sandq/internal/language"
	"github.com/sandq/sandq/limits"
)

// MultiPLE is the format whose tasks share their names across languages.
const MultiPLE = "MultiPL-E"

const multiPLESeconds limits.Seconds = 15

var (
	otherSeconds = map[string]limits.Seconds{javaScript: 5, "ruby": 5, golang: 30}

	perlFailed = regexp.MustCompile(`ERROR`)

	goPackage  = regexp.MustCompile(`(?m)^package \w+`)
	taskPrefix = regexp.MustCompile(`^(?:HumanEval|mbpp)_\d+_`)
)

// LanguageName is the usual name of a language, as problems and samples spell it.
func LanguageName(name string) string {
	if name = language.Canonical(name); name == "go_test.go" {
		return golang
	}
	return name
}

// Dialect is MultiPL-E's meaning of a language's name: its "sh" is Bash.
func Dialect(name string) string {
	if name == "sh" {
		return "bash"
	}
	return name
}

func isMultiPLE(fields *dataset.Fields) bool {
	return fields.Peek("tests").Kind() == '"' && fields.Has("tests") && fields.Has("prompt") && fields.Has("language")
}

func readMultiPLE(fields *dataset.Fields, p *Problem) {
	p.Format, p.Language, p.Prompt = MultiPLE, Dialect(LanguageName(fields.Text("language"))), fields.Text("prompt")
	if p.Timeout = otherSeconds[p.Language]; p.Timeout == 0 {
		p.Timeout = multiPLESeconds
	}
	if p.Entry = source.LastFunction(p.Prompt, p.Language); p.Entry == "" {
		p.Entry = taskPrefix.ReplaceAllString(fields.Text("name"), "")
	}
	fields.Ignore("doctests") // says how the prompt was made
	tests := fields.Text("tests")
	p.Needs = p.Prompt + "\n" + tests
	program := &judge.Program{Language: p.Language, Join: func(code judge.Code) string {
		return guarded(code, p.Language, tests)
	}}
	p.Tests = program
	switch p.Language {
	case javaScript, cpp, java, "typescript", "bash", "php", "ruby", "lua":
	case python:
		p.Tests = pythonProgram("", tests)
	case "perl":
		program.Failure = perlFailed
	case rust:
		program.CompileArgs = rustChecks
	case golang:
		p.Tests = goProgramOfMultiPLE(fields, tests)
	default:
		fields.Failf("MultiPL-E's tests in %.40q cannot be scored; docs/evaluate/formats.md lists the languages", p.Language)
	}
	p.readLimits(fields)
}

// closeWith appends tests that may begin with the function's closing brace,
// which a whole program already has.
func closeWith(code judge.Code, language, tests string) string {
	rest, closes := strings.CutPrefix(strings.TrimLeft(tests, " \t\r\n"), "}")
	// A brace in a regular expression upsets the count, so one that is not indented settles it.
	closed := strings.HasSuffix(strings.TrimSpace(source.Mask(code.Text, language)), "\n}") ||
		source.Depth(code.Text, language) <= 0
	if !closes || !code.Whole || !closed {
		return code.Text + "\n" + tests
	}
	if last := strings.LastIndexByte(source.Mask(code.Text, language), '}'); language == java && last >= 0 {
		return code.Text[:last] + rest // the tests go inside the class
	}
	return code.Text + "\n" + rest
}

func goProgramOfMultiPLE(fields *dataset.Fields, tests string) *judge.Program {
	program := goProgram(fields, tests, func(code judge.Code) string {
		if !code.Whole {
			return goPackage.ReplaceAllString(code.Text, "package main") + "\n" + tests
		}
		own, body := source.GoImports(code.Text)
		return source.GoFile(slices.Concat(own, []string{`"testing"`, `"fmt"`}), body+"\n"+tests)
	})
	program.Failure = goFailed
	return program
}
