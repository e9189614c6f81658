package format

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/source"
)

// A language with no harness shows that its tests reached their end by printing this.
const endText = "sandq: the tests have ended"

var endMark = regexp.MustCompile(endText)

var printers = map[string]string{
	java: `System.out.println("%s");`, rust: `;println!("%s");`, "typescript": `;console.log("%s");`,
	"bash": `echo "%s"`, "php": `echo "%s";`, "perl": `;print STDOUT "%s";`,
}

// markEnd makes the tests print endText last: at the end of main, or of the file.
func markEnd(tests, language string) string {
	printer := "\n" + fmt.Sprintf(printers[language], endText) + "\n"
	if _, end, found := source.Function(tests, language, "main"); found && (language == java || language == rust) {
		return tests[:end-1] + printer + tests[end-1:]
	}
	return tests + printer
}

var (
	goTest   = regexp.MustCompile(`(?m)^func (Test\w*)\(\w+ \*testing\.T\)`)
	goPassed = regexp.MustCompile(`(?m)PASS$`)
	goFailed = regexp.MustCompile(`FAIL`)
)

// goProgram runs Go's tests from a main function, so that they need only the
// compiler. The file that join returns is of package main, and imports testing.
func goProgram(fields *dataset.Fields, tests string, join func(judge.Code) string) *judge.Program {
	var list strings.Builder
	for _, match := range goTest.FindAllStringSubmatch(tests, -1) {
		fmt.Fprintf(&list, "{Name: %q, F: %[1]s},", match[1])
	}
	if list.Len() == 0 {
		fields.Failf("its Go tests have no function Test…(t *testing.T)")
	}
	main := "\nfunc main() {\n\ttesting.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{" +
		list.String() + "}, nil, nil)\n}\n"
	return &judge.Program{Language: golang, Evidence: goPassed, Join: func(code judge.Code) string {
		// go test never runs a sample's own main.
		return goMain.ReplaceAllString(join(code), "func _()") + main
	}}
}

var goMain = regexp.MustCompile(`(?m)^func main\(\)`)
