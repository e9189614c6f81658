package format

import (
	"regexp"
	"strings"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/source"
)

var called = regexp.MustCompile(`(\w+)\s*\(`)

// readMBPP ignores the prompt, which is prose.
func readMBPP(fields *dataset.Fields, p *Problem) {
	p.Format, p.Language, p.Timeout = "MBPP", python, humanEvalSeconds
	p.addReferences("", fields.Texts("code")...)
	var imports string
	for _, line := range fields.Texts("test_imports") {
		imports += line + "\n"
	}
	var asserts []string
	fields.Decode(&asserts, "test_list")
	tests := fields.Text("test_setup_code") + "\n" + strings.Join(asserts, "\n")
	p.Entry = testedFunction(tests, fields.Texts("code"))
	if more := fields.Text("test"); strings.TrimSpace(more) != "" {
		p.Format, p.Timeout, p.Room, p.Needs = "MBPP+ as asserts", plusSeconds, roomyMemory, more
		if tests += "\n" + more; definesCheck.MatchString(more) && !callsCheck.MatchString(more) {
			if entry := fields.Text("entry_point"); entry != "" {
				p.Entry = entry
			} else if p.Entry == "" {
				fields.Failf("it has no entry_point, and its test never calls check")
			}
			tests += "\ncheck(" + p.Entry + ")"
		}
	}
	p.Tests = pythonProgram(imports, tests)
	p.readLimits(fields)
}

var usualInAsserts = regexp.MustCompile(`^(assert|not|set|list|tuple|sorted|len|abs|round|str|int|float|all|any|isclose)$`)

// testedFunction is the first function that the asserts call and the reference
// defines or, with no reference, that Python does not.
func testedFunction(tests string, references []string) string {
	_, asserts, _ := strings.Cut(tests, "assert")
	const likely = 8
	for _, match := range called.FindAllStringSubmatch(asserts, likely) {
		if name := match[1]; len(references) > 0 && source.Defines(references[0], python, name) ||
			len(references) == 0 && !usualInAsserts.MatchString(name) {
			return name
		}
	}
	return ""
}
