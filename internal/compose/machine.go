package compose

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// machine converts a service. An error begins with the key that it is about.
func (p *Project) machine(loaded *types.Project, name string) (Machine, error) {
	s := loaded.Services[name]
	if err := refusePrivileges(&s); err != nil {
		return Machine{}, err
	}
	environment, err := p.environment(&s, loaded.Environment)
	if err != nil {
		return Machine{}, err
	}
	machine := Machine{Service: jobs.Service{
		Name: name, Aliases: aliases(loaded, name), Image: s.Image, Environment: environment, Budget: budget(&s),
		Entrypoint: s.Entrypoint, Command: s.Command, Cwd: s.WorkingDir, User: s.User,
		After: dependencies(loaded, name), Once: isAwaitedToEnd(loaded, name), Readiness: readiness(s.HealthCheck),
	}}
	if s.Image == sandboxImage {
		machine.Service.Image = ""
	}
	prebuilt := p.Harbor != nil && p.Harbor.Image != "" && name == HarborMain
	if b := s.Build; b != nil && !prebuilt {
		if !isRelative(b.Context) {
			return machine, fmt.Errorf("build.context: %q is not a relative path", b.Context)
		}
		machine.Service.Image = ""
		machine.Builds = []Build{{
			Context: path.Clean(b.Context), Dockerfile: b.Dockerfile, Inline: b.DockerfileInline, Target: b.Target,
			Args: b.Args.ToMapping(),
		}}
	}
	for _, volume := range s.Volumes {
		// Any other kind starts as what the image has there, which is on the machine's disk anyway.
		if volume.Type != types.VolumeTypeBind || volume.Source == nowhere {
			continue
		}
		copied, err := copyOf(&volume)
		if err != nil {
			return machine, err
		}
		machine.Builds = append(machine.Builds, copied)
	}
	return machine, nil
}

func isRelative(name string) bool {
	return !path.IsAbs(name) && !strings.HasPrefix(name, "~") && !strings.Contains(name, ":")
}

// copyOf stands in for a bind mount: a worker cannot see the caller's files, so they become part of the image.
func copyOf(volume *types.ServiceVolumeConfig) (Build, error) {
	switch {
	case !isRelative(volume.Source):
		return Build{}, fmt.Errorf("volumes: %q is a path of the host; a machine gets only copies of relative ones",
			volume.Source)
	case slices.Contains([]string{"/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}, volume.Target):
		return Build{}, fmt.Errorf("volumes: %s belongs to the session's network", volume.Target)
	}
	source := path.Clean(volume.Source)
	folder, name := path.Dir(source), path.Base(source)
	if name == ".." {
		folder, name = source, "."
	}
	if strings.ContainsAny(name+volume.Target, `*?[$\"'`) {
		return Build{}, fmt.Errorf("volumes: %q has a character that a Dockerfile's COPY would expand",
			name+":"+volume.Target)
	}
	paths, _ := json.Marshal([]string{name, volume.Target})
	inline := fmt.Sprintf("ARG %s\nFROM ${%[1]s}\nCOPY %s\n", BaseArgument, paths)
	return Build{Context: folder, Inline: inline, OnTop: true}, nil
}

func (p *Project) environment(s *types.ServiceConfig, variables types.Mapping) (map[string]string, error) {
	all := map[string]string{}
	for _, file := range s.EnvFiles {
		name := path.Clean(file.Path)
		if _, found := p.EnvFiles[name]; !found && bool(file.Required) {
			return nil, fmt.Errorf("env_file: %q is missing; it must be beside the file, with env in its name",
				file.Path)
		}
		values, err := p.envFile(name, variables)
		if err != nil {
			return nil, fmt.Errorf("env_file: %w", err)
		}
		maps.Copy(all, values)
	}
	maps.Copy(all, s.Environment.Resolve(variables.Resolve).ToMapping())
	return all, nil
}

func aliases(loaded *types.Project, name string) []string {
	s := loaded.Services[name]
	names := []string{s.Hostname, s.ContainerName}
	for _, place := range s.Networks {
		if place != nil {
			names = append(names, place.Aliases...)
		}
	}
	for _, other := range loaded.Services {
		for _, link := range other.Links {
			if alias, found := strings.CutPrefix(link, name+":"); found {
				names = append(names, alias)
			}
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(alias string) bool { return alias == "" || alias == name })
}

func budget(s *types.ServiceConfig) limits.Budget {
	own := limits.Budget{
		CPU: cores(s.CPUS), Memory: limits.Bytes(s.MemLimit), PIDs: max(0, s.PidsLimit),
		Scratch: limits.Bytes(s.ShmSize),
	}
	if s.Deploy == nil || s.Deploy.Resources.Limits == nil {
		return own
	}
	most := s.Deploy.Resources.Limits
	return own.Or(limits.Budget{
		CPU: cores(float32(most.NanoCPUs)), Memory: limits.Bytes(most.MemoryBytes), PIDs: most.Pids,
	})
}

// cores gives 0.1 for 0.1, which a plain conversion would put above a sandbox's 0.1.
func cores(written float32) float64 {
	exact, _ := strconv.ParseFloat(strconv.FormatFloat(float64(written), 'g', -1, 32), 64)
	return exact
}

func isAwaitedToEnd(loaded *types.Project, name string) bool {
	for _, other := range loaded.Services {
		if other.DependsOn[name].Condition == types.ServiceConditionCompletedSuccessfully {
			return true
		}
	}
	return false
}

// readiness is nil to leave it to the image.
func readiness(check *types.HealthCheckConfig) *jobs.Readiness {
	switch {
	case check != nil && check.Disable:
		return &jobs.Readiness{}
	case check == nil || len(check.Test) == 0:
		return nil
	}
	duration := func(written *types.Duration) time.Duration {
		return time.Duration(*cmp.Or(written, new(types.Duration)))
	}
	return jobs.ReadinessOf(&imageinfo.Healthcheck{
		Test: check.Test, Interval: duration(check.Interval), Timeout: duration(check.Timeout),
		StartPeriod: duration(check.StartPeriod), Retries: int(min(*cmp.Or(check.Retries, new(uint64)), 1<<20)),
	})
}
