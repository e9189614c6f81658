// Package build makes an image from a Dockerfile. It reads the file and the context, and leaves all that runs to a
// [Host]: each step that changes files gets a machine of its own, whose files are then saved as an image.
//
// docs/agents/builds.md is the manual.
package build

import (
	"context"
	"fmt"
	"strings"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/jobs"
)

// Image is an image that a machine can start from.
type Image struct {
	// Name is empty for the sandbox's own image.
	Name string `json:"name"`
	imageinfo.Description
}

// Host starts machines, and keeps the images that steps make.
type Host interface {
	// Find gets an image by the name that FROM gives it. An empty name is the sandbox's own.
	Find(ctx context.Context, name string) (Image, error)
	// Start returns a machine that the caller closes. Offline takes its network away.
	Start(ctx context.Context, from Image, offline bool) (Machine, error)
	// Reconfigure is [Machine.Save] for the files of an image.
	Reconfigure(ctx context.Context, from Image, config imageinfo.Config, lasting bool) (string, error)
	// Once returns the image that is kept under the key, or else calls create and keeps what that returns. Of those
	// who ask for a key together, one creates it, and waiting is called for the others. Fresh ignores what is kept.
	Once(ctx context.Context, key string, fresh bool, waiting func(), create func() (string, error)) (string, error)
}

// Machine is a container with root and a writable disk.
type Machine interface {
	// Run runs a job's Command, with its Env, User and Cwd, and passes on all that it prints.
	Run(ctx context.Context, job jobs.Job, output func([]byte)) (jobs.Result, error)
	// Files are root's.
	Files() inside.Files
	// Save makes an image of the machine's files, and returns its name. A lasting one does not expire.
	Save(ctx context.Context, config imageinfo.Config, lasting bool) (string, error)
	Close()
}

// Options say what to build.
type Options struct {
	// Dockerfile is a path in the context; the default is "Dockerfile". Inline, if set, is its text instead.
	Dockerfile, Inline string
	// Target names the stage to build; the default is the last.
	Target string
	Args   map[string]string
	// Steps, if set, takes the place of a Dockerfile. It returns the stage to save.
	Steps func(context.Context, *Builder) (*Stage, error)
	// KeepIgnored reads no .dockerignore.
	KeepIgnored bool
	// NoCache runs every step again.
	NoCache bool
	// Log, if set, receives each instruction and what it prints, in pieces that need not be whole lines.
	Log func(text string)
}

// Builder is one build. It is not safe for concurrent use.
type Builder struct {
	host    Host
	options Options
	// files is the context, without what is ignored.
	files *tree
}

// Run builds an image. The source may be nil if nothing is copied from it. With a tag, the image is a lasting one
// that no other tag shares; giving it that name is left to the caller.
//
// An error that the Dockerfile or its context caused is an [*Error].
func Run(ctx context.Context, host Host, source *Context, options Options, tag string) (Image, error) {
	files, dockerfile, release, err := source.open(ctx, &options)
	if err != nil {
		return Image{}, err
	}
	defer release()
	steps := options.Steps
	if steps == nil {
		plan, err := readDockerfile(dockerfile)
		if err != nil {
			return Image{}, err
		}
		steps = plan.build
	}
	stage, err := steps(ctx, &Builder{host: host, options: options, files: files})
	if err != nil {
		return Image{}, err
	}
	return stage.finish(ctx, tag)
}

// SkipCache runs every step from here on again.
func (b *Builder) SkipCache() { b.options.NoCache = true }

// Logf adds a line to the build's log.
func (b *Builder) Logf(format string, args ...any) { b.print(fmt.Appendf(nil, format+"\n", args...)) }

func (b *Builder) print(output []byte) {
	if b.options.Log != nil {
		b.options.Log(string(output))
	}
}

// Kind says why a build ended without an image.
type Kind string

// The kinds. A fault of sandq's own is none of these.
const (
	// Refused is for a Dockerfile or context that is not valid, or asks for what is not supported or allowed.
	Refused Kind = "refused"
	// Failed is for a step that would fail under any builder.
	Failed Kind = "failed"
	// Limit is for a step that met a limit of the sandbox's or of sandq's.
	Limit Kind = "limit"
)

// Error is why a build ended without an image.
type Error struct {
	Kind Kind `json:"kind" enum:"refused,failed,limit"`
	// Line is zero if no instruction is to blame.
	Line        int    `json:"line,omitzero"`
	Instruction string `json:"instruction,omitzero"`
	Reason      string `json:"reason"`
	Output      string `json:"output,omitzero" doc:"The end of what the step printed."`
}

func (e *Error) Error() string {
	var parts []string
	if e.Line > 0 {
		parts = append(parts, fmt.Sprintf("line %d", e.Line))
	}
	if e.Instruction != "" {
		parts = append(parts, e.Instruction)
	}
	return strings.Join(append(parts, e.Reason), ": ")
}

// Errorf makes an [*Error].
func Errorf(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, Reason: fmt.Sprintf(format, args...)}
}

func unsupported(what, instead string) error {
	return Errorf(Refused, "%s is not supported; %s", what, instead)
}
