package source

import (
	"cmp"
	"regexp"
	"strings"
)

var (
	scriptFunction = regexp.MustCompile(
		`(?m)\bfunction\s*\*?\s*([\w$]+)\s*[(<]|^(?:export\s+)?(?:const|let|var)\s+([\w$]+)[^=\n]*=\s*(?:async\s*)?(?:function\b|\(|[\w$]+\s*=>)`)
	shellFunction = regexp.MustCompile(`(?m)^[ \t]*(?:function\s+(\w+)|(\w+)\s*\(\))`)
	// typedFunction is a type, a name, parameters and a brace, as in C++ and Java.
	typedFunction = regexp.MustCompile(`[\w>\]&*][ \t&*]+(\w+)\s*\([^(){};]*\)[\w\s,.]*\{`)

	definitions = map[string]*regexp.Regexp{
		"python":     regexp.MustCompile(`(?m)^[ \t]*(?:async +)?def +(\w+)|^class +(\w+)|^(\w+) *= *lambda\b`),
		"javascript": scriptFunction, "typescript": scriptFunction, "bash": shellFunction, "sh": shellFunction,
		"go":   regexp.MustCompile(`(?m)^func +(\w+)`),
		"rust": regexp.MustCompile(`\bfn +(\w+)`),
		"ruby": regexp.MustCompile(`(?m)^[ \t]*def +(\w+)`),
		"perl": regexp.MustCompile(`\bsub +(\w+)`),
		"php":  regexp.MustCompile(`\bfunction +(\w+)`),
		"lua":  regexp.MustCompile(`\bfunction +(\w+)|\b(\w+) *= *function\b`),
	}
	keyword = regexp.MustCompile(`^(if|for|while|switch|catch)$`)
)

// definition is a function's name, and where the line with it starts.
type definition struct {
	name  string
	start int
}

func definitionsIn(masked, language string) (found []definition) {
	pattern := cmp.Or(definitions[cmp.Or(language, "python")], typedFunction)
	for _, match := range pattern.FindAllStringSubmatchIndex(masked, -1) {
		for group := 2; group < len(match); group += 2 {
			if at := match[group]; at >= 0 && !keyword.MatchString(masked[at:match[group+1]]) {
				found = append(found, definition{masked[at:match[group+1]], strings.LastIndexByte(masked[:at], '\n') + 1})
			}
		}
	}
	return found
}

// Names lists the functions that the code defines and, in Python, its classes.
func Names(code, language string) (names []string) {
	for _, found := range definitionsIn(Mask(code, language), language) {
		names = append(names, found.name)
	}
	return names
}

// Defines reports whether name is among the code's [Names].
func Defines(code, language, name string) bool {
	for _, defined := range Names(code, language) {
		if defined == name {
			return true
		}
	}
	return false
}

// LastFunction names the function that a prompt leaves open, or nothing.
func LastFunction(prompt, language string) string {
	if names := Names(prompt, language); len(names) > 0 {
		return names[len(names)-1]
	}
	return ""
}

// Function finds a function of a language with braces, from the start of its
// line to just after its closing brace. One that never closes is not found, but spans the rest of the code.
func Function(code, language, name string) (start, end int, found bool) {
	masked := Mask(code, language)
	for _, defined := range definitionsIn(masked, language) {
		if defined.name != name {
			continue
		}
		// Something else may open or close on the same line.
		start = defined.start + strings.Index(masked[defined.start:], name)
		start = max(defined.start, strings.LastIndexAny(masked[:start], "{};")+1)
		depth := 0
		for i := start; i < len(masked); i++ {
			switch masked[i] {
			case '{':
				depth++
			case '}':
				if depth--; depth <= 0 {
					return start, i + 1, true
				}
			}
		}
		return start, len(code), false
	}
	return 0, 0, false
}
