package apart

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/jobs"
)

// reachesIn matches what changes or watches the sample's process from inside.
var reachesIn = regexp.MustCompile(`(?m)^[ \t]*(from|import)\b.*\bmock\b|\bunittest\.mock\b|` +
	`\bmonkeypatch\.|\bMonkeyPatch\(|\b(sys\.stdin|builtins\.\w+) *=[^=]|\.assert(Warns|WarnsRegex|Logs)\(`)

// NeedsOneProcess reports whether tests use mocks or their like, which act only on their own process.
func NeedsOneProcess(tests string) bool {
	// The words spare most tests the expression, which is slow on a long text.
	words := []string{"mock", "onkey", "sys.stdin", "builtins.", "assertWarns", "assertLogs"}
	has := func(word string) bool { return strings.Contains(tests, word) }
	return slices.ContainsFunc(words, has) && reachesIn.MatchString(tests)
}

var (
	// pytestNames are those of python/minipytest.py.
	pytestNames = []string{
		"raises", "approx", "mark", "param", "fixture", "fail", "skip", "xfail", "main", "importorskip", "MonkeyPatch",
	}
	pytestName    = regexp.MustCompile(`(?m)^[^#"'\n]*?\bpytest\.(\w+)|^from pytest import (\w+)`)
	pytestFixture = regexp.MustCompile(
		`\bdef test\w*\([^)]*\b(caplog|recwarn|mocker|tmpdir|tmp_path_factory|capsysbinary|pytestconfig|benchmark)\b`)
)

// checkPytest refuses tests that would fail for a part of pytest that we lack.
func checkPytest(tests string) error {
	lacking := func(name string) error {
		return &jobs.FieldError{Field: "test_code", Reason: fmt.Sprintf(
			"pytest's %.40s is not supported; docs/evaluate/tests.md lists what is", name)}
	}
	if strings.Contains(tests, "pytest") {
		for _, match := range pytestName.FindAllStringSubmatch(tests, -1) {
			if name := match[1] + match[2]; !slices.Contains(pytestNames, name) {
				return lacking(name)
			}
		}
	}
	if strings.Contains(tests, "def test") {
		match := pytestFixture.FindStringSubmatch(tests)
		if match != nil && !strings.Contains(tests, "def "+match[1]+"(") {
			return lacking(match[1])
		}
	}
	return nil
}
