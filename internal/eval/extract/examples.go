package extract

import (
	"regexp"
	"strings"

	"github.com/sandq/sandq/internal/eval/source"
)

var rustTests = regexp.MustCompile(`(?ms)^#\[cfg\(test\)\].*?(^\}|\z)`)

// withoutExamples drops what a reply adds to show its function at work, which
// could clash with the tests, or fail before they start.
func (t *Task) withoutExamples(code string) string {
	switch t.Language {
	case "c", "cpp", "java", "rust", "go":
		for _, name := range source.Names(code, t.Language) {
			if name != t.Entry && (name == "main" || (t.Language == "go" && strings.HasPrefix(name, "Test"))) {
				code = t.withoutFunction(code, name)
			}
		}
		return rustTests.ReplaceAllString(code, "")
	default:
		return t.withoutUse(code)
	}
}

// withoutFunction also drops one that never ends, as when the reply ran out of tokens in its examples.
func (t *Task) withoutFunction(code, name string) string {
	start, end, ends := source.Function(code, t.Language, name)
	cutOff := !ends && start < end
	if code = code[:start] + code[end:]; cutOff && t.Language == "java" && source.Depth(code, t.Language) == 1 {
		code += "}\n" // the class's
	}
	return code
}

var (
	// continuation starts a line that belongs to the statement above.
	continuation = regexp.MustCompile(`^([\s)\]}{.]|(else|elif|elsif|elseif|except|finally|rescue|ensure|end|fi|done|do|then|esac)\b|$)`)
	declaration  = regexp.MustCompile(`^(@|(async +)?(def|function)\b|(class|import|from|use|require|interface|type|sub|local function|export)\b)`)
	showsUse     = regexp.MustCompile(`\b(assert|print|printf|puts|echo|console|input|doctest|unittest|__name__)\b`)
)

// withoutUse keeps every definition, and the other statements up to the first
// that tries the function out.
func (t *Task) withoutUse(code string) string {
	masked := source.Mask(code, t.Language)
	var kept strings.Builder
	start, end, used := 0, 0, false
	flush := func() {
		statement := masked[start:end]
		if declaration.MatchString(statement) || (len(source.Names(code[start:end], t.Language)) > 0 && !strings.HasPrefix(statement, "if")) {
			kept.WriteString(code[start:end])
		} else if t.triesOut(statement) {
			used = used || source.Defines(kept.String(), t.Language, t.Entry)
		} else if !used {
			kept.WriteString(code[start:end])
		}
		start = end
	}
	depth := 0
	for line := range strings.Lines(masked) {
		if depth <= 0 && !continuation.MatchString(line) {
			flush()
		}
		if t.Language == python { // elsewhere a regular expression may hold half of a pair
			depth += strings.Count(line, "(") + strings.Count(line, "[") + strings.Count(line, "{") -
				strings.Count(line, ")") - strings.Count(line, "]") - strings.Count(line, "}")
		}
		end += len(line)
	}
	flush()
	return kept.String()
}

func (t *Task) triesOut(statement string) bool {
	if t.Language == python { // the function may be wrapped or given attributes
		return showsUse.MatchString(statement) || (source.Mentions(statement, t.Entry) && strings.Contains(statement, t.Entry+"("))
	}
	return showsUse.MatchString(statement) || source.Mentions(statement, t.Entry)
}
