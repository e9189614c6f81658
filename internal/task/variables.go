package task

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/records"
)

var (
	// reference is a value of task.toml that comes from the caller.
	reference = regexp.MustCompile(`(?s)^\$\{(\w+)(:-(.*))?\}$`)
	// composeVariable is a name after a dollar, or one that is listed with no value.
	composeVariable = regexp.MustCompile(`(?m)\$\{?(\w+)|^\s*(?:- *["']?(\w+)["']?|(\w+):)\s*$`)
	secretName      = regexp.MustCompile(`(?i)(key|token|secret|password)$`)
)

// lookUp never gives a task sandq's own variables, with which it could submit jobs.
func (r *Run) lookUp(name string) (string, bool) {
	if strings.HasPrefix(name, "SANDQ_") {
		return "", false
	}
	return r.LookupEnv(name)
}

// take is lookUp for a variable that goes into a task's machine, which its caller should know of.
func (r *Run) take(name string) (string, bool) {
	value, set := r.lookUp(name)
	if set {
		r.noticeOnce("a task takes %s from your environment", name)
	}
	return value, set
}

// expand fills in ${NAME} and ${NAME:-default}.
func (r *Run) expand(env map[string]string) (map[string]string, error) {
	expanded := merge(env)
	for _, key := range slices.Sorted(maps.Keys(env)) {
		parts := reference.FindStringSubmatch(env[key])
		if parts == nil {
			continue
		}
		value, set := r.take(parts[1])
		if hasDefault := parts[2] != ""; hasDefault && value == "" {
			value = parts[3]
		} else if !set {
			return nil, fail(InvalidTask, "%s takes %s from your environment, which lacks it", settingsFile, parts[1])
		}
		expanded[key] = value
	}
	return expanded, nil
}

// variablesNamedIn gives those of the caller's variables that a Compose file names.
func variablesNamedIn(file string, lookUp func(string) (string, bool)) map[string]string {
	variables := map[string]string{}
	for _, match := range composeVariable.FindAllStringSubmatch(strings.ReplaceAll(file, "$$", ""), -1) {
		name := match[1] + match[2] + match[3]
		if value, set := lookUp(name); set {
			variables[name] = value
		}
	}
	return variables
}

// variablesOf lists the variables on which a task's result depends. A new key for the same model changes nothing.
func (r *Run) variablesOf(t *Task) map[string]string {
	all := []map[string]string{t.settings.Environment.Env, t.settings.Solution.Env}
	folders := []string{filepath.Join(t.Path, "environment")}
	for i := range t.steps {
		s := &t.steps[i]
		all = append(all, s.verifier.Env, valueOr(s.verifier.Environment, environmentSettings{}).Env)
		folders = append(folders, t.testFolders(s)...)
	}
	variables := merge(r.Agent.Env)
	for _, env := range all {
		for _, value := range env {
			if parts := reference.FindStringSubmatch(value); parts != nil {
				variables["$"+parts[1]], _ = r.lookUp(parts[1])
			}
		}
	}
	for _, folder := range folders {
		text, _ := t.readFile(composeFile(folder)) // most have none
		for name, value := range variablesNamedIn(string(records.Text(text)), r.lookUp) {
			variables["$"+name] = value
		}
	}
	maps.DeleteFunc(variables, func(name, _ string) bool { return secretName.MatchString(name) })
	return variables
}
