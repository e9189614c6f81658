package eval

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/source"
	"github.com/sandq/sandq/jobs"
)

// imageFacts are what a program of ours found in the sandbox, so that no sample's word is needed.
// They are zero if nothing was asked.
type imageFacts struct {
	// Minor is the 11 of Python 3.11.
	Minor int `json:"minor"`
	// Missing are those of the modules that were asked about.
	Missing []string `json:"missing"`
}

const probeSource = `import importlib.util, json, sys
missing = [name for name in sys.stdin.read().split() if importlib.util.find_spec(name) is None]
print(json.dumps({"minor": sys.version_info[1], "missing": missing}))
`

// probeJob asks for the image's facts.
func (j *judging) probeJob(needs *format.Runtime) jobs.Job {
	job := jobs.Job{Code: probeSource, Stdin: strings.Join(slices.Concat(needs.Offered, needs.Imported), " ")}
	j.place(&job, 0)
	return job
}

func factsOf(result *jobs.Result) (facts imageFacts, err error) {
	if result.Status != jobs.Succeeded || json.Unmarshal([]byte(result.Stdout), &facts) != nil {
		return facts, fmt.Errorf("the image's Python could not be examined: %s: %s",
			result.Status, judge.Clip(result.Error+result.Stderr, 300))
	}
	return facts, nil
}

func (f *imageFacts) lacked(modules []string) []string {
	return slices.DeleteFunc(slices.Clone(modules), func(name string) bool { return !slices.Contains(f.Missing, name) })
}

func (f *imageFacts) otherPython(needs *format.Runtime) bool {
	return f.Minor != 0 && needs.Minor != 0 && f.Minor != needs.Minor
}

// shortfall says how the image differs from what the problems need, or nothing.
func (f *imageFacts) shortfall(needs *format.Runtime) string {
	var gaps []string
	if f.otherPython(needs) {
		gaps = append(gaps, fmt.Sprintf("has Python 3.%d, where the benchmark's judge has 3.%d", f.Minor, needs.Minor))
	}
	if lacked := f.lacked(needs.Offered); len(lacked) > 0 {
		gaps = append(gaps, "lacks "+quoted(lacked)+", which the benchmark's judge has")
	}
	if lacked := f.lacked(needs.Imported); len(lacked) > 0 {
		gaps = append(gaps, "lacks "+quoted(lacked)+", which the problems import")
	}
	if gaps == nil {
		return ""
	}
	return "the image " + strings.Join(gaps, ", and ")
}

var (
	// From 3.12, recursion through C, as with functools.cache, stops whatever the recursion limit.
	newerPython = regexp.MustCompile(`RecursionError|No module named '(distutils|imp|asyncore|asynchat|cgi|lib2to3)'`)
	olderPython = regexp.MustCompile(`SyntaxError|cannot import name|not subscriptable|for \|: 'type'|` +
		`(module '\w+'|'(int|str)' object) has no attribute`)
)

// explains says what the image lacks that may have caused a failure, or nothing.
func (f *imageFacts) explains(problem *format.Problem, verdict *judge.Verdict) string {
	needs := &problem.Runtime
	if module := missingModule(verdict); module != "" {
		lacked := slices.Contains(f.lacked(slices.Concat(needs.Offered, needs.Imported)), module)
		if problem.Language != "" && problem.Language != "python" {
			lacked = source.Mentions(problem.Needs, word.FindString(module))
		}
		if lacked {
			return imageLacks + module
		}
	}
	symptoms := newerPython
	if f.Minor < needs.Minor {
		symptoms = olderPython
	}
	if symptom := symptoms.FindString(verdict.Result + "\n" + verdict.Details); symptom != "" && f.otherPython(needs) {
		return fmt.Sprintf("%s in Python 3.%d, where the benchmark's judge has 3.%d", symptom, f.Minor, needs.Minor)
	}
	return ""
}

const imageLacks = "the problem needs a module that the image lacks: "

var (
	word = regexp.MustCompile(`\w+`)
	// notFound knows the words of Python, Node, GCC, Java, Rust, Perl, Lua and Ruby.
	notFound = regexp.MustCompile(`No module named \\?'([\w-]+)|Cannot find module '([\w@/.-]+)'|` +
		`fatal error: ([\w/.+-]+): No such file|package ([\w.]+) does not exist|unresolved import .(\w+)|` +
		`Can't locate ([\w/]+)\.pm|module '([\w.]+)' not found|cannot load such file -- ([\w/-]+)|` +
		imageLacks + `(\S+)`)
)

// missingModule names the module or header that a sample failed for, or nothing.
func missingModule(verdict *judge.Verdict) string {
	if verdict.Outcome == judge.Passed || verdict.SWEBench != nil { // whose gold patch speaks for the image
		return ""
	}
	if match := notFound.FindStringSubmatch(verdict.Result + "\n" + verdict.Details); match != nil {
		return strings.Join(match[1:], "")
	}
	return ""
}
