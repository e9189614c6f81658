package swebench

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// What a log may say of a test.
const (
	passed          = "PASSED"
	failed          = "FAILED"
	skipped         = "SKIPPED"
	errored         = "ERROR"
	expectedFailure = "XFAIL"
)

var statusWords = []string{passed, failed, skipped, errored, expectedFailure}

// Statuses has the last word on each test.
type Statuses map[string]string

// Parser reads a test runner's output. The rows' lists of tests were made by the harness's parsers, so ours must
// find the same names, even odd ones such as "[100%]", or a name that is cut at its first space.
type Parser func(log string) Statuses

var parsers = map[string]Parser{
	"pytest": parsePytest, "astroid": parsePytest, "flask": parsePytest, "marshmallow": parsePytest,
	"pvlib": parsePytest, "pyvista": parsePytest, "sqlfluff": parsePytest, "xarray": parsePytest,
	"pytest_options": parseShortPaths, "pydicom": parseShortPaths, "pylint": parseShortPaths,
	"requests":  parseShortPaths,
	"pytest_v2": parseWholeNames, "astropy": parseWholeNames, "scikit": parseWholeNames, "sphinx": parseWholeNames,
	"django": parseDjango, "matplotlib": parseMatplotlib, "seaborn": parseSeaborn, "sympy": parseSympy,
}

// ParserNamed takes a row's log_parser, such as "parse_log_django". It returns nil for one that is unknown.
func ParserNamed(name string) Parser {
	return parsers[strings.TrimPrefix(strings.ToLower(name), "parse_log_")]
}

// ParserOf takes a row's repo, such as "scikit-learn/scikit-learn".
func ParserOf(repository string) Parser {
	_, name, _ := strings.Cut(repository, "/")
	name, _, _ = strings.Cut(name, "-")
	return ParserNamed(name)
}

// ParserNames lists what [ParserNamed] knows.
func ParserNames() []string { return slices.Sorted(maps.Keys(parsers)) }

func startsWithStatus(line string) bool {
	return slices.ContainsFunc(statusWords, func(word string) bool { return strings.HasPrefix(line, word) })
}

var count = regexp.MustCompile(`^\[\d+\]$`)

// summaryOf splits a line of pytest's short summary into its status and the words that follow, if it is one.
func summaryOf(line string) (status string, words []string) {
	if !startsWithStatus(line) {
		return "", nil
	}
	words = strings.Fields(line)
	if len(words) < 2 || (words[0] == skipped && count.MatchString(words[1])) {
		return "", nil
	}
	return words[0], words[1:]
}

// parseSummary takes the first word after each status for a test's name.
func parseSummary(log string, rename func(string) string) Statuses {
	found := Statuses{}
	for line := range strings.SplitSeq(log, "\n") {
		if strings.HasPrefix(line, failed) {
			line = strings.ReplaceAll(line, " - ", " ")
		}
		if status, words := summaryOf(line); words != nil {
			found[rename(words[0])] = status
		}
	}
	return found
}

func parsePytest(log string) Statuses {
	return parseSummary(log, func(name string) string { return name })
}

var mouseButtons = strings.NewReplacer("MouseButton.LEFT", "1", "MouseButton.RIGHT", "3")

func parseMatplotlib(log string) Statuses { return parseSummary(log, mouseButtons.Replace) }

// parseShortPaths keeps only the last part of a parameter that is an absolute path, and nothing after the parameter.
func parseShortPaths(log string) Statuses {
	return parseSummary(log, func(name string) string {
		open, end := strings.Index(name, "["), strings.LastIndex(name, "]")
		if open < 0 || end < open {
			return name
		}
		parameter := name[open+1 : end]
		if strings.HasPrefix(parameter, "/") && !strings.HasPrefix(parameter, "//") && !strings.Contains(parameter, "*") {
			parameter = parameter[strings.LastIndex(parameter, "/"):]
		}
		return name[:open+1] + parameter + "]"
	})
}

var colours = regexp.MustCompile(`\[\d+m|[\x01-\x1f]`)

// parseWholeNames keeps a name's spaces, and also reads old versions of pytest, which put the status last.
func parseWholeNames(log string) Statuses {
	found := Statuses{}
	for line := range strings.SplitSeq(log, "\n") {
		line = colours.ReplaceAllString(line, "")
		if strings.HasPrefix(line, failed) {
			line, _, _ = strings.Cut(line, " - ")
		}
		if status, words := summaryOf(line); words != nil {
			found[strings.Join(words, " ")] = status
		}
		ends := func(word string) bool { return strings.HasSuffix(line, word) }
		if startsWithStatus(line) || !slices.ContainsFunc(statusWords, ends) {
			continue
		}
		if words := strings.Fields(line); len(words) > 1 {
			found[strings.Join(words[:len(words)-1], " ")] = words[len(words)-1]
		}
	}
	return found
}

// parseSeaborn knows only passes, which may follow the name, and failures.
func parseSeaborn(log string) Statuses {
	found := Statuses{}
	for line := range strings.SplitSeq(log, "\n") {
		words := strings.Fields(line)
		switch {
		case len(words) < 2:
		case strings.HasPrefix(line, failed):
			found[words[1]] = failed
		case strings.Contains(line, " "+passed+" "):
			if words[1] == passed {
				found[words[0]] = passed
			}
		case strings.HasPrefix(line, passed):
			found[words[1]] = passed
		}
	}
	return found
}

var (
	// sympyHeading is meant for the heading of a failure, as in "____ sympy/test_a.py:test_b ____".
	sympyHeading = regexp.MustCompile(` (.*\.py:.*) `)
	sympyMarks   = map[string]string{"ok": passed, "F": failed, "E": errored}
)

func parseSympy(log string) Statuses {
	found := Statuses{}
	for _, heading := range sympyHeading.FindAllStringSubmatch(log, -1) {
		found[heading[1]] = failed
	}
	for line := range strings.SplitSeq(log, "\n") {
		line = strings.TrimSpace(line)
		if status := sympyMarks[line[strings.LastIndex(line, " ")+1:]]; status != "" && strings.HasPrefix(line, "test_") {
			found[strings.Fields(line)[0]] = status
		}
	}
	return found
}
