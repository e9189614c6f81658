package build

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
)

const (
	// keyFormat is raised when a step that reads the same would make other files.
	keyFormat   = "1"
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// scriptFolder is in no image.
	scriptFolder = "/dev/shm/"
	// outputTail is how much of a failed step's output its error has.
	outputTail = 4 << 10

	// UnreachedLabel is on an image if a step succeeded after it had failed to reach a host, as "curl URL | sh" does.
	// Its value names the host, if that is known.
	UnreachedLabel = "sandq.unreached"
)

// Stage is an image in the making.
type Stage struct {
	// Config is that of the steps to come, and in the end the image's.
	Config imageinfo.Config

	builder *Builder
	// saved has the files so far, but for folders, which the next step makes before its own work.
	saved   Image
	folders []folder
}

type folder struct{ Path, Owner string }

// From begins a stage. An empty name is the sandbox's own image.
func (b *Builder) From(ctx context.Context, name string) (*Stage, error) {
	base, err := b.host.Find(ctx, name)
	if err != nil {
		return nil, err
	}
	s := (&Stage{Config: base.Config, builder: b, saved: base}).fork()
	if _, set := s.Env()["PATH"]; !set {
		s.Config.Env = append(s.Config.Env, "PATH="+defaultPath)
	}
	return s, nil
}

// fork begins another stage where this one is.
func (s *Stage) fork() *Stage {
	next := *s
	next.folders = slices.Clone(s.folders)
	c := &next.Config
	c.Env, c.Labels = slices.Clone(c.Env), maps.Clone(c.Labels)
	c.Volumes, c.ExposedPorts = maps.Clone(c.Volumes), maps.Clone(c.ExposedPorts)
	return &next
}

// Env returns a copy of the stage's variables.
func (s *Stage) Env() map[string]string {
	variables := map[string]string{}
	for _, assignment := range s.Config.Env {
		if name, value, set := strings.Cut(assignment, "="); set {
			variables[name] = value
		}
	}
	return variables
}

// SetEnv sets a variable for later steps, and in the image.
func (s *Stage) SetEnv(name, value string) error {
	if name == "" || strings.Contains(name, "=") || strings.Contains(name+value, "\x00") {
		return Errorf(Refused, "%.40q: a variable needs a name with no \"=\", and can hold no NUL", name)
	}
	env := s.Config.Env
	if at := slices.IndexFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") }); at >= 0 {
		env[at] = name + "=" + value
	} else {
		s.Config.Env = append(env, name+"="+value)
	}
	return nil
}

// SetWorkdir changes the folder. What is missing of it is made, and belongs to the stage's user.
func (s *Stage) SetWorkdir(name string) {
	s.Config.WorkingDir = s.absolute(name)
	if s.Config.WorkingDir != "/" {
		s.folders = append(s.folders, folder{s.Config.WorkingDir, s.Config.User})
	}
}

func (s *Stage) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.Config.WorkingDir, name)
}

// Command is a program to run in a stage's folder, with its variables.
type Command struct {
	Argv []string
	// Script, if set, is put in a file whose name is the last argument.
	Script string
	// User, if set, replaces the stage's.
	User string
	// Args are further variables. The stage's own take precedence.
	Args    map[string]string
	Offline bool
}

// Run runs a command, which must succeed.
func (s *Stage) Run(ctx context.Context, command Command) error {
	if len(command.Argv) == 0 {
		return Errorf(Refused, "there is no command")
	}
	job := jobs.Job{
		Command: command.Argv, Env: merged(command.Args, s.Env()),
		User: cmp.Or(command.User, s.Config.User, "0"), Cwd: s.absolute("."),
	}
	const script = scriptFolder + "script"
	if command.Script != "" {
		job.Command = append(slices.Clone(job.Command), script)
	}
	return s.apply(ctx, step{key: command, offline: command.Offline, runs: true, do: func(m Machine) error {
		if command.Script != "" {
			if _, err := m.Files().Write(ctx, script, strings.NewReader(command.Script), 0o755); err != nil {
				return fileError(err)
			}
		}
		result, err := m.Run(ctx, job, s.builder.print)
		if err != nil {
			return err
		}
		if result.Stdout != "" && !strings.HasSuffix(result.Stdout, "\n") {
			s.builder.print([]byte("\n"))
		}
		if err := verdict(&result); err != nil || command.Offline {
			return err
		}
		return s.noteUnreached(ctx, m, result.Denials)
	}})
}

func (s *Stage) noteUnreached(ctx context.Context, m Machine, denials []jobs.Denial) error {
	host := "the network"
	if len(denials) > 0 {
		host = text.Printable(denials[0].Host)
	} else if tries, err := m.Files().Unrouted(ctx); err != nil || tries == 0 {
		return err
	}
	s.builder.Logf("  the step could not reach %s, and succeeded all the same", host)
	put(&s.Config.Labels, UnreachedLabel, host)
	return nil
}

// inheritUnreached is for a stage whose files come from an image with that configuration.
func (s *Stage) inheritUnreached(from *imageinfo.Config) {
	if host := from.Labels[UnreachedLabel]; host != "" {
		put(&s.Config.Labels, UnreachedLabel, host)
	}
}

// verdict is nil for a command that succeeded.
func verdict(result *jobs.Result) error {
	output := result.Stdout + result.Stderr
	failure := &Error{Kind: Failed, Output: strings.ToValidUTF8(output[max(0, len(output)-outputTail):], "")}
	switch {
	case result.Status == jobs.Succeeded:
		return nil
	case result.Status == jobs.Rejected:
		failure.Reason = result.Error
		if result.ErrorField != "user" && result.ErrorField != "cwd" {
			failure.Kind = Refused
		}
	case !result.Status.IsVerdict():
		return fmt.Errorf("a step ended as %s: %s", result.Status, result.Error)
	case result.Status != jobs.Failed:
		failure.Kind = Limit
		failure.Reason = strings.TrimSuffix(fmt.Sprintf("the step ended as %s: %s", result.Status, result.Error), ": ")
	case result.Signal != "":
		failure.Reason = "the command was ended by " + result.Signal
	case result.ExitCode != nil:
		failure.Reason = fmt.Sprintf("the command exited with code %d", *result.ExitCode)
	default:
		failure.Reason = cmp.Or(result.Error, "the command failed")
	}
	if failure.Kind == Failed && len(result.Denials) > 0 {
		failure.Kind = Limit
		failure.Reason += "; the sandbox's network refused " + text.Printable(result.Denials[0].Host)
	}
	return failure
}

// step is a change to a stage's files.
type step struct {
	// key has all that decides what it does, beside the stage itself, and no pointer.
	key              any
	offline, lasting bool
	// runs is set for a command, which may give its image the [UnreachedLabel].
	runs bool
	// prepare comes before the machine starts, so that a build never waits for room while it holds some. It and do
	// may be nil, and are not called for a step that is cached.
	prepare func() error
	do      func(Machine) error
}

func (s *Stage) apply(ctx context.Context, change step) error {
	b := s.builder
	// Unlike JSON, this keeps bytes that are not UTF-8 apart. The health check is the only pointer.
	config := s.Config
	config.Healthcheck = nil
	check, _ := json.Marshal(s.Config.Healthcheck)
	key := text.Digest(keyFormat, s.saved.ID, string(check), fmt.Sprintf("%#v %#v %#v", config, s.folders, change.key))

	cached := true
	waiting := func() { b.Logf("  waiting for another build, which runs this step") }
	name, err := b.host.Once(ctx, key, b.options.NoCache, waiting, func() (string, error) {
		cached = false
		return s.create(ctx, &change)
	})
	if err != nil {
		return err
	}
	if cached && change.do != nil {
		b.Logf("  cached")
	}
	if cached && change.runs {
		made, err := b.host.Find(ctx, name)
		if err != nil {
			return err
		}
		s.inheritUnreached(&made.Config)
	}
	s.saved.Name, s.saved.ID, s.saved.Config, s.folders = name, name, s.fork().Config, nil
	return nil
}

func (s *Stage) create(ctx context.Context, change *step) (string, error) {
	if change.do == nil && len(s.folders) == 0 {
		return s.builder.host.Reconfigure(ctx, s.saved, s.Config, change.lasting)
	}
	if change.prepare != nil {
		if err := change.prepare(); err != nil {
			return "", err
		}
	}
	m, err := s.builder.host.Start(ctx, s.saved, change.offline)
	if err != nil {
		return "", err
	}
	defer m.Close()
	for _, wanted := range s.folders {
		if err := place(ctx, m, wanted.Path, wanted.Owner, nil); err != nil {
			return "", err
		}
	}
	if change.do != nil {
		if err := change.do(m); err != nil {
			return "", err
		}
	}
	return m.Save(ctx, s.Config, change.lasting)
}

// files returns an image with all of the stage's files.
func (s *Stage) files(ctx context.Context) (_ Image, err error) {
	if len(s.folders) > 0 {
		err = s.apply(ctx, step{})
	}
	return s.saved, err
}

// finish returns a built image with the stage's files and configuration.
func (s *Stage) finish(ctx context.Context, tag string) (Image, error) {
	wanted, _ := json.Marshal(&s.Config)
	saved, _ := json.Marshal(&s.saved.Config)
	if tag == "" && len(s.folders) == 0 && string(wanted) == string(saved) && imageinfo.SnapshotOf(s.saved.Name) != "" {
		return s.saved, nil
	}
	err := s.apply(ctx, step{key: tag, lasting: tag != ""})
	return s.saved, err
}
