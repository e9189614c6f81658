package jobs

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/limits"
)

// Bounds on the services that a session brings.
const (
	MaxServices = 16
	// maxServiceBytes is for all their text together, which is stored with the session's container.
	maxServiceBytes = 128 * limits.KiB
	maxAliases      = 16
)

// ServiceProcess is the id of a service's program among the processes of its machine.
const ServiceProcess = "service"

// Service is a program that a session brings, such as a database. It runs in a machine of its own, which shares the
// session's network, and starts and ends with the session.
type Service struct {
	// Name and Aliases are host names in all of the session's machines.
	Name    string   `json:"name"`
	Aliases []string `json:"aliases,omitempty"`
	// Main runs the program in the session's own machine, so it has no Image, Environment or Budget.
	Main bool `json:"main,omitempty"`
	// Image is allowed or built, as a job's is. Empty means the sandbox's.
	Image       string            `json:"image,omitempty"`
	Environment map[string]string `json:"environment,omitempty"`
	Budget      limits.Budget     `json:"budget,omitzero"`

	// Entrypoint, unless it is nil, replaces the image's, and drops the image's command.
	Entrypoint []string `json:"entrypoint,omitzero"`
	Command    []string `json:"command,omitempty"`
	Cwd        string   `json:"cwd,omitempty"`
	User       string   `json:"user,omitempty"`

	// After names earlier services that must be ready before this one starts.
	After []string `json:"after,omitempty"`
	// Once is for a program that prepares something: it is ready when it has exited with 0.
	Once bool `json:"once,omitempty"`
	// Readiness is by default the image's health check.
	Readiness *Readiness `json:"readiness,omitempty"`
}

// Readiness is a command that succeeds once a service is ready. With no command, it is ready at once.
type Readiness struct {
	Command []string `json:"command,omitempty"`
	// It is tried at least every second, for TimeoutSeconds each time, until WithinSeconds have passed.
	// Both are 30 by default.
	TimeoutSeconds limits.Seconds `json:"timeout_seconds,omitempty"`
	WithinSeconds  limits.Seconds `json:"within_seconds,omitempty"`
}

// ReadinessOf gives a program as long as Docker would before it called it unhealthy.
func ReadinessOf(check *imageinfo.Healthcheck) *Readiness {
	const usualSeconds, usualRetries = 30, 3
	if check == nil || len(check.Test) < 2 || check.Test[0] == "NONE" {
		return &Readiness{}
	}
	command := check.Test[1:]
	if check.Test[0] == "CMD-SHELL" {
		command = []string{"/bin/sh", "-c", check.Test[1]}
	}
	interval := cmp.Or(check.Interval.Seconds(), usualSeconds)
	tries := float64(cmp.Or(check.Retries, usualRetries))
	return &Readiness{
		Command: command, TimeoutSeconds: min(limits.Seconds(check.Timeout.Seconds()), limits.MaxLifetime),
		WithinSeconds: min(limits.Seconds(check.StartPeriod.Seconds()+tries*interval), limits.MaxLifetime),
	}
}

// hostName also takes the underscores and capitals that Compose does.
var hostName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,126}$`)

// ValidateServices returns a [*FieldError] for services that no sandbox could start.
func ValidateServices(services []Service) error {
	if len(services) > MaxServices {
		return invalid("services", "has %d; the limit is %d", len(services), MaxServices)
	}
	size := 0
	for i := range services {
		if err := services[i].validate(services[:i]); err != nil {
			return under("services."+strconv.Itoa(i), err)
		}
		for _, text := range services[i].texts() {
			if !isText(text) {
				return invalid("services."+strconv.Itoa(i), "%.40q is not UTF-8 without NUL", text)
			}
			size += len(text) + argumentOverhead
		}
	}
	return fits("services", size, maxServiceBytes)
}

func (s *Service) texts() []string {
	texts := slices.Concat([]string{s.Image, s.Cwd, s.User}, s.Entrypoint, s.Command, s.After)
	for name, value := range s.Environment {
		texts = append(texts, name, value)
	}
	if s.Readiness != nil {
		texts = append(texts, s.Readiness.Command...)
	}
	return texts
}

func (s *Service) validate(earlier []Service) error {
	isEarlier := func(name string) bool {
		return slices.ContainsFunc(earlier, func(other Service) bool { return other.Name == name })
	}
	switch {
	case !hostName.MatchString(s.Name):
		return invalid("name", "%.40q is not a host name", s.Name)
	case isEarlier(s.Name):
		return invalid("name", "%q is taken", s.Name)
	case len(s.Aliases) > maxAliases:
		return invalid("aliases", "has %d; the limit is %d", len(s.Aliases), maxAliases)
	case s.Main && slices.ContainsFunc(earlier, func(other Service) bool { return other.Main }):
		return invalid("main", "only one service can run in the session's own machine")
	case s.Main && (s.Image != "" || len(s.Environment) > 0 || s.Budget != limits.Budget{}):
		return invalid("main", "has the session's image, environment and budget, so it cannot set its own")
	}
	for _, alias := range s.Aliases {
		if !hostName.MatchString(alias) {
			return invalid("aliases", "%.40q is not a host name", alias)
		}
	}
	for _, name := range s.After {
		if !isEarlier(name) {
			return invalid("after", "no earlier service is named %.40q", name)
		}
	}
	for name := range s.Environment {
		if name == "" || strings.Contains(name, "=") {
			return invalid("environment", "%.40q is not a variable's name", name)
		}
	}
	readiness := cmp.Or(s.Readiness, &Readiness{})
	return cmp.Or(
		inBudget(s.Budget.Validate()),
		inField("readiness.timeout_seconds", readiness.TimeoutSeconds.Validate()),
		inField("readiness.within_seconds", readiness.WithinSeconds.Validate()),
	)
}
