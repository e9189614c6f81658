// Package compose turns a Compose file into the machines of one session: the images to build, and the services to
// start. It refuses by name what a session cannot honour. It reads no file and no variable of this host, so a server
// can do it for a caller.
package compose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/sirupsen/logrus"

	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Largest bounds the text of a [Project].
const Largest = 512 * limits.KiB

// Project is a Compose file, with all else that it depends on. Its paths start at the file's folder.
type Project struct {
	File string `json:"file" doc:"The Compose file's text."`
	// Main is by default the service that inspect_ai would pick.
	Main      string            `json:"main,omitempty" doc:"The service that is the session's own machine."`
	Variables map[string]string `json:"variables,omitempty"`
	EnvFiles  map[string]string `json:"env_files,omitempty" doc:"The text of .env and of each env_file, by path."`
	// Harbor, if set, is what the file is laid over, as in a Harbor task.
	Harbor *Harbor `json:"harbor,omitempty"`

	// expanded counts the text that reading has made so far.
	expanded limits.Bytes
}

// Plan is what a session needs to be the project.
type Plan struct {
	// Machines are in an order in which they can start. Exactly one is Main; its image, environment and budget
	// are the session's.
	Machines []Machine `json:"machines"`
	// Offline means that the file gives its services no way out.
	Offline bool `json:"offline"`
}

// Machine is a service. If it has Builds, its image is what the last of them makes.
type Machine struct {
	Service jobs.Service `json:"service"`
	Builds  []Build      `json:"builds,omitempty"`
}

// Build makes an image.
type Build struct {
	// Context is a relative path, which may lead out of the file's folder.
	Context    string            `json:"context"`
	Dockerfile string            `json:"dockerfile,omitempty"`
	Inline     string            `json:"inline,omitempty" doc:"The Dockerfile's text, instead."`
	Target     string            `json:"target,omitempty"`
	Args       map[string]string `json:"args,omitempty"`
	// OnTop asks for one more argument, [BaseArgument], with the image so far.
	OnTop bool `json:"on_top,omitempty" doc:"Give the image so far as the argument BASE."`
}

// BaseArgument is the build argument of [Build.OnTop].
const BaseArgument = "BASE"

// compose-go warns of what changes nothing, such as a version key, through the standard logger of logrus.
func init() { logrus.SetLevel(logrus.ErrorLevel) }

// Read fails only for what is wrong with the project.
func Read(ctx context.Context, p Project) (_ *Plan, err error) {
	// The library asserts the types of some values that its schema lets through.
	defer func() {
		if failure := recover(); failure != nil {
			err = fmt.Errorf("a value has the wrong type (%v)", failure)
		}
		if err != nil {
			err = errors.New(text.Printable(fmt.Sprintf("%.1000s", err.Error())))
		}
	}()
	if limits.Bytes(len(p.File)) > Largest {
		return nil, fmt.Errorf("it is larger than the limit of %v", Largest)
	}
	loaded, err := p.load(ctx)
	if err != nil {
		return nil, err
	}
	return p.plan(loaded)
}

func (p *Project) load(ctx context.Context) (*types.Project, error) {
	variables, err := p.envFile(".env", p.Variables)
	if err != nil {
		return nil, err
	}
	maps.Copy(variables, p.Variables)
	details := types.ConfigDetails{WorkingDir: ".", Environment: variables}
	if p.Harbor != nil {
		p.Main = HarborMain
		maps.Copy(variables, p.Harbor.variables())
		details.ConfigFiles = []types.ConfigFile{{Filename: "Harbor's defaults", Config: p.Harbor.base()}}
	}
	// With no content, the library would read a file of that name.
	file := types.ConfigFile{Filename: "the file", Content: []byte(p.File + "\n")}
	details.ConfigFiles = append(details.ConfigFiles, file)
	options := []func(*loader.Options){func(o *loader.Options) {
		o.SetProjectName("sandq", true)
		// Each of these would read this host's files.
		o.SkipInclude, o.SkipExtends, o.SkipResolveEnvironment, o.SkipResolveLabels = true, true, true, true
		o.ResolvePaths = false
		o.Interpolate.Substitute = p.substitute
	}}
	model, err := loader.LoadModelWithContext(ctx, details, options...)
	if err == nil {
		err = refuseKeys(model)
	}
	if err != nil {
		return nil, err
	}
	if p.Harbor == nil {
		allowNoImage(model)
	}
	return loader.ModelToProject(model, loader.ToOptions(&details, options), details)
}

// sandboxImage stands for the sandbox's own, since the library wants every service to name one.
const sandboxImage = "(the sandbox's)"

func allowNoImage(model map[string]any) {
	services, _ := model["services"].(map[string]any)
	for _, written := range services {
		if service, ok := written.(map[string]any); ok && service["image"] == nil && service["build"] == nil {
			service["image"] = sandboxImage
		}
	}
}

func (p *Project) plan(loaded *types.Project) (*Plan, error) {
	main := cmp.Or(p.Main, usualMain(loaded))
	if _, found := loaded.Services[main]; !found {
		return nil, fmt.Errorf("it has no service %q, which would be the session's own", main)
	}
	if len(loaded.Services) > jobs.MaxServices {
		return nil, fmt.Errorf("it has %d services; the limit is %d", len(loaded.Services), jobs.MaxServices)
	}
	offline, err := checkNetworks(loaded, main)
	if err = cmp.Or(err, checkPorts(loaded), checkVolumes(loaded, main)); err != nil {
		return nil, err
	}
	plan := &Plan{Offline: offline}
	for _, name := range startOrder(loaded) {
		machine, err := p.machine(loaded, name)
		if err != nil {
			return nil, fmt.Errorf("services.%s.%w", name, err)
		}
		machine.Service.Main = name == main
		plan.Machines = append(plan.Machines, machine)
	}
	return plan, nil
}

// usualMain is the service that is marked x-default, or the only one, or else "default".
func usualMain(loaded *types.Project) string {
	for _, name := range loaded.ServiceNames() {
		if marked, _ := loaded.Services[name].Extensions["x-default"].(bool); marked || len(loaded.Services) == 1 {
			return name
		}
	}
	return "default"
}

// startOrder puts each service after those that it depends on. The library has refused cycles.
func startOrder(loaded *types.Project) (order []string) {
	var add func(name string)
	add = func(name string) {
		if slices.Contains(order, name) {
			return
		}
		for _, dependency := range dependencies(loaded, name) {
			add(dependency)
		}
		order = append(order, name)
	}
	for _, name := range loaded.ServiceNames() {
		add(name)
	}
	return order
}

// dependencies leaves out the optional ones that a profile has turned off.
func dependencies(loaded *types.Project, name string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(loaded.Services[name].DependsOn)), func(other string) bool {
		_, enabled := loaded.Services[other]
		return !enabled
	})
}
