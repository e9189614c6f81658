package compose

import (
	"fmt"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"

	"github.com/sandq/sandq/limits"
)

// Variables and YAML's aliases let a small file stand for any amount of text, so all that is made is counted.
const (
	largestExpansion = 8 * limits.MiB
	largestEnvFile   = 64 * limits.KiB
	// maxOwnReferences bounds an env file's uses of its own variables. The library does not show their sizes, and
	// each may double the last.
	maxOwnReferences = 16
)

func (p *Project) count(text string) error {
	if p.expanded += limits.Bytes(len(text)); p.expanded > largestExpansion {
		return fmt.Errorf("with its variables and aliases, it is larger than the limit of %v", largestExpansion)
	}
	return nil
}

func (p *Project) substitute(written string, values template.Mapping) (string, error) {
	counted := func(name string) (string, bool) {
		value, found := values(name)
		if p.count(value) != nil {
			return "", true
		}
		return value, found
	}
	text, err := template.SubstituteWithOptions(written, counted, template.WithoutLogging)
	if err != nil {
		return "", err
	}
	return text, p.count(written)
}

// envFile is empty if the project has no such file.
func (p *Project) envFile(name string, variables map[string]string) (map[string]string, error) {
	text := p.EnvFiles[name]
	size, own := limits.Bytes(len(text)), 0
	tooLarge := func() bool { return size > largestEnvFile || own > maxOwnReferences }
	values, err := dotenv.ParseWithLookup(strings.NewReader(text), func(variable string) (string, bool) {
		value, found := variables[variable]
		if size += limits.Bytes(len(value)); !found {
			own++
		}
		if tooLarge() {
			return "", true
		}
		return value, found
	})
	if tooLarge() {
		err = fmt.Errorf("it may have %v, and %d references to variables that are not given", largestEnvFile,
			maxOwnReferences)
	}
	for _, value := range values {
		if err == nil {
			err = p.count(value)
		}
	}
	if err == nil {
		err = p.count(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return values, nil
}
