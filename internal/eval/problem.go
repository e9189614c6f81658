package eval

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/eval/harness"
	"github.com/sandq/sandq/internal/text/compare"
	"github.com/sandq/sandq/jobs"
)

// problem is a task in any of the formats. It has either cases, or tests that
// are appended to the sample.
type problem struct {
	id string
	// writtenID is the id as its file has it, a number or a string.
	writtenID jsontext.Value
	line      int
	// err is why the problem's samples cannot be scored.
	err error

	language string
	// A program is imports, the sample, a newline and tests; a completion
	// continues the prompt.
	imports, prompt, tests string

	cases     []jobs.Test
	compare   jobs.Comparison
	tolerance float64

	references []string // whole programs
	mbpp       bool
}

// problemFields has the fields of every format.
type problemFields struct {
	TaskID   jsontext.Value `json:"task_id"`
	Language string         `json:"language"`

	Prompt     jsontext.Value `json:"prompt"`
	Test       *string        `json:"test"`
	EntryPoint string         `json:"entry_point"`
	Canonical  texts          `json:"canonical_solution"`

	TestList    []string `json:"test_list"`
	TestImports texts    `json:"test_imports"`
	TestSetup   string   `json:"test_setup_code"`
	Code        texts    `json:"code"`

	Tests     []caseFields `json:"tests"`
	Compare   string       `json:"compare"`
	Tolerance float64      `json:"tolerance"`
	Solution  texts        `json:"solution"`
	Solutions texts        `json:"solutions"`
}

type caseFields struct {
	Stdin    *string `json:"stdin"`
	Input    *string `json:"input"`
	Expected texts   `json:"expected_stdout"`
	Accepted texts   `json:"accepted_stdout"`
	Output   texts   `json:"output"`
}

func (p *problem) read(fields *problemFields) error {
	p.language = languageName(fields.Language)
	switch {
	case len(fields.Tests) > 0:
		return p.readCases(fields)
	case len(fields.TestList) > 0:
		p.readMBPP(fields)
		return nil
	case fields.Test != nil && strings.TrimSpace(*fields.Test) != "":
		return p.readHumanEval(fields)
	default:
		return errors.New(`it has no tests: give "test" (HumanEval), "test_list" (MBPP) or "tests" (stdin and stdout)`)
	}
}

// readMBPP ignores the prompt, which is prose.
func (p *problem) readMBPP(fields *problemFields) {
	p.mbpp, p.language, p.references = true, harness.Python, fields.Code
	for _, line := range fields.TestImports {
		p.imports += line + "\n"
	}
	p.tests = fields.TestSetup + "\n" + strings.Join(fields.TestList, "\n")
}

// cppHeaders are the ones that HumanEval-X's own harness supplies.
var cppHeaders = []string{"stdlib.h", "algorithm", "math.h", "stdio.h", "vector", "string", "climits", "cstring", "iostream"}

var callsCheck = regexp.MustCompile(`(?m)^check\(`)

func (p *problem) readHumanEval(fields *problemFields) error {
	p.prompt, _ = textOf(fields.Prompt)
	p.tests = *fields.Test
	for _, body := range fields.Canonical {
		p.references = append(p.references, p.prompt+body)
	}
	// HumanEval-X names the language in the id alone.
	family, _, _ := strings.Cut(p.id, "/")
	if named := languageName(family); harness.Supports(named) || slices.Contains([]string{"go", "java", "rust"}, named) {
		p.language = cmp.Or(p.language, named)
	}
	p.language = cmp.Or(p.language, harness.Python)
	switch {
	case !harness.Supports(p.language):
		return fmt.Errorf("tests written in %.40q cannot be scored; those in Python, C++ and JavaScript can", p.language)
	case p.language == harness.CPP:
		for _, header := range cppHeaders {
			if include := "#include<" + header + ">"; !strings.Contains(p.prompt, include) {
				p.imports += include + "\n"
			}
		}
	case p.language == harness.JavaScript:
	case fields.EntryPoint != "":
		p.tests += "\ncheck(" + fields.EntryPoint + ")"
	case !callsCheck.MatchString(p.tests):
		return errors.New("it has no entry_point, and its test never calls check")
	}
	return nil
}

func (p *problem) readCases(fields *problemFields) error {
	p.compare, p.tolerance = jobs.Comparison(strings.ToLower(fields.Compare)), fields.Tolerance
	p.references = slices.Concat(fields.Solutions, fields.Solution, fields.Canonical)
	for i, test := range fields.Tests {
		answers, stdin := slices.Concat(test.Expected, test.Accepted, test.Output), cmp.Or(test.Stdin, test.Input)
		differs := func(answer string) bool { return !compare.Matches(p.compare, p.tolerance, answers[0], answer) }
		switch {
		case stdin == nil || len(answers) == 0:
			return fmt.Errorf("case %d needs stdin and expected_stdout", i+1)
		case slices.ContainsFunc(answers, differs):
			return fmt.Errorf("case %d accepts several different outputs, and only one can be compared", i+1)
		}
		p.cases = append(p.cases, jobs.Test{Stdin: *stdin, ExpectedStdout: answers[0]})
	}
	return nil
}
