package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/distribution/reference"

	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// maxString bounds each argument, variable and path of a definition.
const maxString = 8 * limits.KiB

var (
	sandboxName  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	moduleName   = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$`)
	engineURL    = regexp.MustCompile(`^(unix|tcp|ssh)://.`)
)

// DefinitionError names the key of a [Definition] that is wrong.
type DefinitionError struct {
	Key    string // as in YAML, below the sandbox: "services[0].ports"
	Reason string
}

func (e *DefinitionError) Error() string { return text.PrintableName(e.Key) + ": " + e.Reason }

// Validate returns the definition's first fault as a [*DefinitionError]. It
// looks at neither Docker nor the file system.
func (d *Definition) Validate() error {
	return cmp.Or(
		demand(sandboxName.MatchString(d.Name), "name", "%.80q is not a name: use up to 63 letters, digits, '.', '_' and '-'", d.Name),
		d.validateEngine(),
		d.validateImages(), d.validateScopes(), d.validateLimits(), d.validateLanguages(), d.validateEnvironment(),
		d.validateProfile(), d.validateFloor(), d.validateNetwork(), d.validateEgress(), d.validateServices(),
		validPlace("base_url", d.BaseURL), validPlace("runtime", d.Runtime), validPlace("network.name", d.Network.Name),
		validPlace("proxy.ca_file", d.Proxy.CAFile), validPlace("workspace.path", valueOr(d.Workspace, Workspace{}).Path), each("cap_add", d.CapAdd, validPlace),
		demand(d.Workspace == nil || d.Workspace.Path != "", "workspace.path", "is required"),
	)
}

// validateEngine leaves a sandbox that names no engine to be checked again, once it has the host's.
func (d *Definition) validateEngine() error {
	const dockerOnly = "is a setting of Docker's, and this sandbox's engine is oci; remove it, or set engine: docker"
	return cmp.Or(
		oneOf("engine", cmp.Or(d.Engine, EngineDocker), []string{EngineDocker, EngineOCI}),
		oneOf("cgroups", cmp.Or(d.Cgroups, cgroupsOn), []string{cgroupsOn, cgroupsOff}),
		demand(d.Engine != EngineOCI || d.BaseURL == "", "base_url", dockerOnly),
		demand(d.Engine != EngineOCI || len(d.DockerOptions) == 0, "docker_options", dockerOnly),
		demand(d.Engine != EngineDocker || d.Cgroups != cgroupsOff, "cgroups",
			"Docker always uses cgroups; off needs engine: oci"),
	)
}

func (d *Definition) validateImages() error {
	return cmp.Or(
		validSource("", d.Image, d.DockerPath),
		demand(len(d.BuildArgs) == 0 || d.DockerPath != "", "build_args", "needs docker_path"),
		validVariables("build_args", d.BuildArgs),
		each("allowed_images", d.AllowedImages, func(key, pattern string) error {
			return demand(pattern != "" && doublestar.ValidatePattern(pattern), key, "%.80q is not a pattern like example/task-*:*", pattern)
		}),
		demand(d.BaseURL == "" || engineURL.MatchString(d.BaseURL), "base_url", "must start with unix://, tcp:// or ssh://"),
	)
}

func (d *Definition) validateScopes() error {
	return cmp.Or(
		oneOf("scope", d.Scope, jobs.Scopes()),
		each("allowed_scopes", d.AllowedScopes, func(key string, scope jobs.Scope) error { return oneOf(key, scope, jobs.Scopes()) }),
		demand(len(d.AllowedScopes) == 0 || slices.Contains(d.AllowedScopes, d.Scope),
			"allowed_scopes", "must include the sandbox's scope, %q", d.Scope),
		demand(d.MaxScopes >= 1, "max_scopes", "must be at least 1"),
		positive("idle_seconds", d.IdleSeconds),
		demand(valueOr(d.Spares, 0) >= 0, "spares", "must not be negative"),
	)
}

func (d *Definition) validateLimits() error {
	size := func(key string, size limits.Bytes) error {
		return demand(size == 0 || size >= limits.MiB, key, "%v is out of range: the least is %v", size, limits.MiB)
	}
	return cmp.Or(
		positive("timeout_seconds", d.TimeoutSeconds),
		demand(d.MaxOutputBytes > 0 && d.MaxOutputBytes <= limits.MaxOutput, "max_output_bytes", "must be from 1 byte to %v", limits.MaxOutput),
		completeBudget("budget", d.Budget), completeBudget("compile_budget", d.CompileBudget),
		demand(d.MemoryCeiling == 0 || d.MemoryCeiling >= d.Budget.Memory, "memory_ceiling_bytes", "must be at least budget.memory_bytes, %v", d.Budget.Memory),
		demand(d.OutputCeiling == 0 || (d.OutputCeiling >= d.MaxOutputBytes && d.OutputCeiling <= limits.MaxOutput),
			"output_ceiling_bytes", "must be from max_output_bytes, %v, to %v", d.MaxOutputBytes, limits.MaxOutput),
		size("home_bytes", d.HomeBytes), size("shm_bytes", d.ShmBytes),
	)
}

func (d *Definition) validateLanguages() error {
	for _, name := range slices.Sorted(maps.Keys(d.Languages)) {
		key, language := "languages."+name, d.Languages[name]
		if err := cmp.Or(
			demand(name != "" && name == strings.ToLower(name), key, "a language's name is in lower case"), validPlace(key, name),
			demand(strings.Trim(language.File, ".") != "" && !strings.ContainsAny(language.File, "/\x00"), key+".file", "must be a file name, like main.rb"),
			demand(len(language.Run) > 0, key+".run", "is required"),
			demand(len(language.Compile) == 0 || len(language.Artifacts) > 0, key+".artifacts", "must name what the compiler makes"),
			each(key+".run", language.Run, validString), each(key+".compile", language.Compile, validString),
			each(key+".artifacts", language.Artifacts, func(key, glob string) error {
				return demand(doublestar.ValidatePattern(glob), key, "%.80q is not a glob", glob)
			}),
		); err != nil {
			return err
		}
	}
	return each("preload", d.Preload, func(key, module string) error {
		return demand(moduleName.MatchString(module), key, "%.80q is not the name of a Python module", module)
	})
}

func (d *Definition) validateEnvironment() error {
	return cmp.Or(validVariables("environment", d.Environment), each("env_allowlist", d.EnvAllowlist, validVariableName))
}

// validSource checks a pair of image and docker_path.
func validSource(prefix, image, dockerPath string) error {
	return cmp.Or(
		demand(image != "" || dockerPath != "", prefix+"image", "set image or docker_path"),
		demand(image == "" || dockerPath == "", prefix+"docker_path", "set image or docker_path, not both"),
		validImage(prefix+"image", image), validPlace(prefix+"docker_path", dockerPath),
	)
}

func validImage(key, image string) error {
	_, err := reference.ParseAnyReference(image)
	return demand(image == "" || err == nil, key, "%.80q is not the name of an image: %.200v", image, err)
}

func validBudget(key string, budget limits.Budget) error {
	if wrong, found := errors.AsType[*limits.BudgetError](budget.Validate()); found {
		return &DefinitionError{key + "." + wrong.Field, wrong.Reason}
	}
	return nil
}

// completeBudget also refuses zeroes, which Docker would take for no limit.
func completeBudget(key string, budget limits.Budget) error {
	const reason = "must be above zero: only cpu can go without a cap"
	return cmp.Or(
		validBudget(key, budget),
		demand(budget.Memory != 0, key+".memory_bytes", reason),
		demand(budget.PIDs != 0, key+".pids", reason),
		demand(budget.Scratch != 0, key+".scratch_bytes", reason),
	)
}

func validVariables(key string, variables map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		// Some servers take settings like "discovery.type", so names are looser here.
		named := name != "" && len(name) <= int(maxString) && !strings.ContainsAny(name, "=\x00")
		if err := cmp.Or(demand(named, key, "%.80q is not the name of a variable", name), validString(key+"."+name, variables[name])); err != nil {
			return err
		}
	}
	return nil
}

func validVariableName(key, name string) error {
	// The error does not quote the text, which may be NAME=secret.
	return demand(variableName.MatchString(name), key, "must be the name of a variable, with no value")
}

func validString(key, text string) error {
	return cmp.Or(
		demand(len(text) <= int(maxString), key, "is %d bytes long; the most is %v", len(text), maxString),
		demand(!strings.Contains(text, "\x00"), key, "holds a NUL character"),
	)
}

// validPlace checks a path or name. It rejects control characters, since the OS and the engine echo
// such text unquoted in their errors.
func validPlace(key, text string) error {
	return cmp.Or(validString(key, text), demand(!strings.ContainsFunc(text, unicode.IsControl), key, "%.80q holds a control character", text))
}

func positive(key string, seconds limits.Seconds) error {
	return cmp.Or(atKey(key, seconds.Validate()), demand(seconds > 0, key, "must be above zero"))
}

func oneOf[S ~string](key string, value S, choices []S) error {
	return demand(slices.Contains(choices, value), key, "%.80q is unknown; %s", value, text.Hint(value, choices))
}

func atMost(key string, count, most int) error {
	return demand(count <= most, key, "has %d entries; the most is %d", count, most)
}

func each[T any](key string, list []T, check func(key string, item T) error) error {
	for i, item := range list {
		if err := check(fmt.Sprintf("%s[%d]", key, i), item); err != nil {
			return err
		}
	}
	return nil
}

func atKey(key string, err error) error { return demand(err == nil, key, "%v", err) }

func demand(holds bool, key, format string, args ...any) error {
	if holds {
		return nil
	}
	return &DefinitionError{key, fmt.Sprintf(format, args...)}
}
