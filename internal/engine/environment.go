package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
)

// JobEnv is the environment of a container that runs steps. imageEnv is a machine's image's, and
// imagePath any other's PATH.
func (s *Spec) JobEnv(r Request, cpus int, imageEnv []string, imagePath string) []string {
	cores, memory := min(r.Budget.CPU, float64(cpus)), r.Budget.Memory
	own := Assignments(s.Environment)
	if s.Machine && !r.Compiler {
		return slices.Concat(supervisor.MachineEnv(cores, memory), machineVariables, imageEnv, own)
	}
	return slices.Concat(supervisor.Env(cores, memory), installerVariables(imagePath), toolVariables, own)
}

// machineVariables are defaults that the image's own variables override. A git of another prefix, such as
// conda's, would not read the file to which the supervisor adds its defaults. EMAIL is for one too old to be told.
var machineVariables = []string{
	"PIP_BREAK_SYSTEM_PACKAGES=1", "GIT_CONFIG_SYSTEM=" + wire.SystemGitConfig, "EMAIL=sandq@" + supervisor.Hostname,
}

// installerVariables make pip and npm install under $HOME, since the root is read-only. The
// session's later jobs find the packages there.
func installerVariables(imagePath string) []string {
	const prefix = supervisor.HomeFolder + "/.local"
	return []string{
		"PATH=" + prefix + "/bin:" + cmp.Or(imagePath, "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
		"PIP_BREAK_SYSTEM_PACKAGES=1", "NPM_CONFIG_PREFIX=" + prefix,
	}
}

// toolVariables make git and shells work for a uid that is not in the image's /etc/passwd.
var toolVariables = []string{"SHELL=/bin/sh", "GIT_CONFIG_SYSTEM=" + supervisor.GitConfig}

// JoinEnvironment gives variables the form of [Request.Environment].
func JoinEnvironment(variables map[string]string) string {
	var joined strings.Builder
	for _, assignment := range Assignments(variables) {
		joined.WriteString(assignment + "\x00")
	}
	return joined.String()
}

// Variables lists the request's Environment.
func (r *Request) Variables() []string {
	return strings.FieldsFunc(r.Environment, func(r rune) bool { return r == 0 })
}

// LastWins drops each variable that a later one replaces.
func LastWins(env []string) []string { return Assignments(byName(env)) }

func byName(env []string) map[string]string {
	variables := map[string]string{}
	for _, assignment := range env {
		if name, value, set := strings.Cut(assignment, "="); set {
			variables[name] = value
		}
	}
	return variables
}

// ChangedVariables turns one environment into another, as a takeover's Variables.
func ChangedVariables(from, to []string) (changes []string) {
	old, wanted := byName(from), byName(to)
	for _, name := range slices.Sorted(maps.Keys(old)) {
		value, stays := wanted[name]
		if !stays {
			changes = append(changes, name)
		} else if value == old[name] {
			delete(wanted, name)
		}
	}
	return append(changes, Assignments(wanted)...)
}

// Assignments turns variables into NAME=value form, sorted.
func Assignments(variables map[string]string) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}
