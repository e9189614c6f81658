// Package compare judges a test case's output against the expected one.
package compare

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/sandq/sandq/jobs"
)

const (
	// space is ASCII alone: a no-break space in an answer is a wrong answer.
	space            = " \t\r\n\v\f"
	defaultTolerance = 1e-6
)

// Matches reports whether got is an acceptable answer. The tolerance is
// absolute or, for numbers above one, relative; zero means 1e-6.
func Matches(how jobs.Comparison, tolerance float64, expected, got string) bool {
	same := func(a, b string) bool { return a == b }
	switch how {
	case jobs.CompareExact:
		return expected == got
	case jobs.CompareTokens:
		return pairwise(expected, got, cutToken, same)
	case jobs.CompareFloats:
		tolerance = cmp.Or(tolerance, defaultTolerance)
		return pairwise(expected, got, cutToken, func(a, b string) bool { return a == b || near(a, b, tolerance) })
	default:
		return pairwise(expected, got, cutLine, same)
	}
}

// pairwise treats text that has run out as empty pieces, so trailing space never counts.
func pairwise(expected, got string, cut func(string) (piece, rest string), equal func(a, b string) bool) bool {
	for expected != "" || got != "" {
		var a, b string
		a, expected = cut(expected)
		b, got = cut(got)
		if !equal(a, b) {
			return false
		}
	}
	return true
}

func cutLine(text string) (line, rest string) {
	line, rest, _ = strings.Cut(text, "\n")
	return strings.TrimRight(line, space), rest
}

func cutToken(text string) (token, rest string) {
	text = strings.TrimLeft(text, space)
	if end := strings.IndexAny(text, space); end >= 0 {
		return text[:end], text[end:]
	}
	return text, ""
}

func near(expected, got string, tolerance float64) bool {
	// Two whole numbers are compared as written: a tolerance would let a large
	// count be off by thousands.
	if onlyOf(expected, "+-0123456789") && onlyOf(got, "+-0123456789") {
		return false
	}
	a, aIsNumber := decimal(expected)
	b, bIsNumber := decimal(got)
	return aIsNumber && bIsNumber && math.Abs(a-b) <= tolerance*max(1, math.Abs(a))
}

// decimal refuses what ParseFloat alone would take: "inf", "nan" and hexadecimal.
func decimal(token string) (float64, bool) {
	number, err := strconv.ParseFloat(token, 64)
	return number, err == nil && onlyOf(token, "+-0123456789.eE")
}

func onlyOf(text, characters string) bool { return strings.Trim(text, characters) == "" }
