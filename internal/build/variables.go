package build

import (
	"maps"
	"regexp"
	"slices"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/sandq/sandq/limits"
)

// maxExpanded bounds what variables add to a Dockerfile: a few lines can double a value again and again.
const maxExpanded = 4 * limits.MiB

// replaceAll multiplies the lengths of two values before anything can count them.
var replaceAll = regexp.MustCompile(`\$\{[^}:/]*//`)

// expander replaces variables and removes quotes. In a here-document, quotes stay.
func (r *reader) expander(values map[string]string, document bool) instructions.SingleWordExpander {
	lexer := shell.NewLex(r.escape)
	if document {
		lexer = shell.NewLex('\\')
		lexer.SkipProcessQuotes = true
	}
	return func(word string) (string, error) {
		if replaceAll.MatchString(word) {
			return "", unsupported("${name//pattern/text}", "compute the value in a RUN")
		}
		expanded, _, err := lexer.ProcessWord(word, variables{values, &r.expanded})
		if err != nil {
			return "", Errorf(Refused, "%s", Brief(err.Error()))
		}
		if r.expanded > int(maxExpanded) {
			return "", Errorf(Limit, "the Dockerfile's variables expand to more than %v", maxExpanded)
		}
		return expanded, nil
	}
}

// variables gives values until maxExpanded bytes of them have been used.
type variables struct {
	values map[string]string
	used   *int
}

func (v variables) Get(name string) (string, bool) {
	value, set := v.values[name]
	if *v.used += len(value); *v.used > int(maxExpanded) {
		return "", set
	}
	return value, set
}

func (v variables) Keys() []string { return slices.Collect(maps.Keys(v.values)) }
