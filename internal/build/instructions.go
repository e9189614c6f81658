package build

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/sandq/sandq/internal/imageinfo"
)

// proxyArgs need no ARG.
var proxyArgs = []string{"http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"}

// reader carries out a Dockerfile's instructions.
type reader struct {
	*dockerfile
	builder    *Builder
	globalArgs map[string]string
	built      map[int]*stageState
	// expanded counts the bytes that variables have been replaced with.
	expanded int
}

// stageState is a stage, and what only a Dockerfile has of it.
type stageState struct {
	*Stage
	index int
	args  map[string]string
	// hasCmd keeps ENTRYPOINT from clearing a CMD, as it does the base image's.
	hasCmd bool
}

func newReader(ctx context.Context, d *dockerfile, b *Builder) (*reader, error) {
	r := &reader{dockerfile: d, builder: b, globalArgs: map[string]string{}, built: map[int]*stageState{}}
	if d.namesPlatform {
		own, err := b.host.Find(ctx, "")
		if err != nil {
			return nil, err
		}
		for _, side := range []string{"BUILD", "TARGET"} {
			r.globalArgs[side+"PLATFORM"], r.globalArgs[side+"OS"] = "linux/"+own.Architecture, "linux"
			r.globalArgs[side+"ARCH"], r.globalArgs[side+"VARIANT"] = own.Architecture, ""
		}
	}
	for i := range d.globals {
		c := &d.globals[i]
		if err := r.declare(c, r.globalArgs, nil); err != nil {
			return nil, blame(err, c.Location(), c.String())
		}
	}
	return r, nil
}

// declare carries out an ARG. Its default may use the arguments before it, and env.
func (r *reader) declare(c *instructions.ArgCommand, args, env map[string]string) error {
	for _, arg := range c.Args {
		value, set := r.builder.options.Args[arg.Key]
		if !set && arg.Value != nil {
			var err error
			if value, err = r.expander(merged(args, env), false)(*arg.Value); err != nil {
				return err
			}
			set = true
		} else if !set {
			value, set = r.globalArgs[arg.Key]
		}
		if set {
			args[arg.Key] = value
		}
	}
	return nil
}

func merged(under, over map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, under)
	maps.Copy(all, over)
	return all
}

func (r *reader) buildStage(ctx context.Context, index int) error {
	stage := &r.stages[index]
	r.builder.Logf("line %d: %s", stage.Location[0].Start.Line, Brief(stage.SourceCode))
	s, err := r.begin(ctx, index)
	if err != nil {
		return blame(err, stage.Location, stage.SourceCode)
	}
	for _, command := range stage.Commands {
		r.builder.Logf("line %d: %s", command.Location()[0].Start.Line, Brief(fmt.Sprint(command)))
		if err := r.carryOut(ctx, s, command); err != nil {
			return blame(err, command.Location(), fmt.Sprint(command))
		}
	}
	r.built[index] = s
	return nil
}

func (r *reader) begin(ctx context.Context, index int) (*stageState, error) {
	stage := &r.stages[index]
	if earlier := r.built[r.stageNamed(stage.BaseName, index)]; earlier != nil {
		return &stageState{Stage: earlier.fork(), index: index, args: maps.Clone(earlier.args)}, nil
	}
	s, err := r.builder.From(ctx, stage.BaseName)
	if err != nil {
		return nil, err
	}
	if has := "linux/" + s.saved.Architecture; stage.Platform != "" && !samePlatform(stage.Platform, has) {
		return nil, unsupported("--platform="+Brief(stage.Platform), "the image is for "+has)
	}
	if len(s.Config.OnBuild) > 0 {
		return nil, unsupported("an image with ONBUILD", "start from one that has none")
	}
	return &stageState{Stage: s, index: index, args: map[string]string{}}, nil
}

func samePlatform(asked, has string) bool {
	asked = strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(strings.ToLower(asked))
	return strings.HasPrefix("linux/"+strings.TrimPrefix(asked, "linux/")+"/", has+"/")
}

func (r *reader) carryOut(ctx context.Context, s *stageState, command instructions.Command) error {
	switch c := command.(type) {
	case *instructions.ArgCommand:
		return r.declare(c, s.args, s.Env())
	case *instructions.RunCommand:
		return s.Run(ctx, r.command(s, c))
	}
	variables := merged(s.args, s.Env())
	expand := r.expander(variables, false)
	if c, ok := command.(instructions.SupportsSingleWordExpansion); ok {
		if err := c.Expand(expand); err != nil {
			return err
		}
	}
	if c, ok := command.(instructions.SupportsSingleWordExpansionRaw); ok {
		if err := c.ExpandRaw(r.expander(variables, true)); err != nil {
			return err
		}
	}
	switch c := command.(type) {
	case *instructions.CopyCommand:
		return r.copy(ctx, s, c)
	case *instructions.AddCommand:
		if err := checkCommand(c); err != nil { // a variable may have held a URL
			return err
		}
		order := copyOf(&c.SourcesAndDest, c.Chown, c.Chmod)
		order.Unpack = c.Unpack == nil || *c.Unpack
		return s.Copy(ctx, order)
	case *instructions.ExposeCommand:
		return s.expose(c.Ports, expand)
	}
	return s.configure(command)
}

// configure carries out an instruction that changes only the configuration.
func (s *stageState) configure(command instructions.Command) error {
	config := &s.Config
	switch c := command.(type) {
	case *instructions.EnvCommand:
		for _, pair := range c.Env {
			if err := s.SetEnv(pair.Key, pair.Value); err != nil {
				return err
			}
		}
	case *instructions.LabelCommand:
		for _, pair := range c.Labels {
			put(&config.Labels, pair.Key, pair.Value)
		}
	case *instructions.VolumeCommand:
		for _, volume := range c.Volumes {
			if s.absolute(volume) == "/" {
				return Errorf(Refused, "a volume cannot be the root folder")
			}
			put(&config.Volumes, s.absolute(volume), struct{}{})
		}
	case *instructions.WorkdirCommand:
		s.SetWorkdir(c.Path)
	case *instructions.UserCommand:
		config.User = c.User
	case *instructions.ShellCommand:
		config.Shell = c.Shell
	case *instructions.StopSignalCommand:
		config.StopSignal = c.Signal
	case *instructions.HealthCheckCommand:
		config.Healthcheck = (*imageinfo.Healthcheck)(c.Health)
	case *instructions.CmdCommand:
		config.Cmd, s.hasCmd = s.argv(&c.ShellDependantCmdLine), true
	case *instructions.EntrypointCommand:
		config.Entrypoint = s.argv(&c.ShellDependantCmdLine)
		if !s.hasCmd {
			config.Cmd = nil
		}
	case *instructions.MaintainerCommand:
	default:
		return unsupported(strings.ToUpper(command.Name()), "leave it out")
	}
	return nil
}

func put[V any](into *map[string]V, key string, value V) {
	if *into == nil {
		*into = map[string]V{}
	}
	(*into)[key] = value
}

func (s *stageState) expose(words []string, expand instructions.SingleWordExpander) error {
	const maxPorts = 4096
	for _, word := range words {
		ports, err := expand(word)
		if err != nil {
			return err
		}
		for port := range strings.FieldsSeq(ports) {
			numbers, protocol, _ := strings.Cut(port[strings.LastIndex(port, ":")+1:], "/")
			low, high, _ := strings.Cut(numbers, "-")
			first, firstErr := strconv.ParseUint(low, 10, 16)
			last, lastErr := strconv.ParseUint(cmp.Or(high, low), 10, 16)
			protocol = cmp.Or(strings.ToLower(protocol), "tcp")
			known := slices.Contains([]string{"tcp", "udp", "sctp"}, protocol)
			if firstErr != nil || lastErr != nil || last < first || !known {
				return Errorf(Refused, "%.40q is not a port, such as 80 or 53/udp", port)
			}
			if len(s.Config.ExposedPorts)+int(last-first) >= maxPorts {
				return Errorf(Limit, "an image may expose %d ports", maxPorts)
			}
			for number := first; number <= last; number++ {
				put(&s.Config.ExposedPorts, fmt.Sprintf("%d/%s", number, protocol), struct{}{})
			}
		}
	}
	return nil
}

func (s *stageState) argv(line *instructions.ShellDependantCmdLine) []string {
	if !line.PrependShell {
		return line.CmdLine
	}
	return s.inShell(strings.Join(line.CmdLine, " "))
}

func (s *stageState) inShell(script string) []string {
	if len(s.Config.Shell) == 0 {
		return []string{"/bin/sh", "-c", script}
	}
	return append(slices.Clone(s.Config.Shell), script)
}

func (r *reader) command(s *stageState, c *instructions.RunCommand) Command {
	command := Command{
		Argv: s.argv(&c.ShellDependantCmdLine), Args: maps.Clone(s.args),
		Offline: instructions.GetNetwork(c) == instructions.NetworkNone,
	}
	for name, value := range r.builder.options.Args {
		if slices.Contains(proxyArgs, strings.ToLower(name)) {
			command.Args[name] = value
		}
	}
	if len(c.Files) == 0 {
		return command
	}
	line := strings.Join(c.CmdLine, " ")
	if parser.MustParseHeredoc(line) == nil { // the shell reads these documents itself
		for _, document := range c.Files {
			line += "\n" + document.Data + document.Name
		}
		command.Argv = s.inShell(line)
		return command
	}
	script := c.Files[0].Data
	if c.Files[0].Chomp {
		script = parser.ChompHeredocContent(script)
	}
	command.Argv = s.inShell(script)
	if first, _, _ := strings.Cut(script, "\n"); strings.HasPrefix(first, "#!") {
		// As the kernel reads it: a program, and all the rest as one argument.
		program, argument, _ := strings.Cut(strings.TrimSpace(strings.ReplaceAll(first[2:], "\t", " ")), " ")
		command.Argv, command.Script = []string{program}, script
		if argument != "" {
			command.Argv = append(command.Argv, strings.TrimSpace(argument))
		}
	}
	return command
}

func copyOf(paths *instructions.SourcesAndDest, owner, mode string) Copy {
	order := Copy{Sources: paths.SourcePaths, Target: paths.DestPath, Owner: owner, Mode: mode}
	for _, document := range paths.SourceContents {
		order.documents = append(order.documents, inlineFile{document.Path, document.Data})
	}
	return order
}

func (r *reader) copy(ctx context.Context, s *stageState, c *instructions.CopyCommand) error {
	order := copyOf(&c.SourcesAndDest, c.Chown, c.Chmod)
	if c.From != "" {
		index, err := r.sourceStage(c.From, s.index)
		if err == nil && index >= 0 {
			order.From = r.built[index].Stage
		} else if err == nil {
			order.From, err = r.builder.From(ctx, c.From)
		}
		if err != nil {
			return err
		}
	}
	return s.Copy(ctx, order)
}
