package build

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/internal/text"
)

// maxInstructions bounds the work that a Dockerfile can ask of the process that reads it.
const maxInstructions = 2000

var (
	dockersSyntax = regexp.MustCompile(`^(docker\.io/)?docker/dockerfile(-upstream)?([:@].*)?$`)
	platformArgs  = regexp.MustCompile(`(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)`)
	remoteSource  = regexp.MustCompile(`^([a-z][a-z0-9+.-]*://|git@)`)
)

// dockerfile is a parsed Dockerfile. Building it uses it up, since variables are expanded in place.
type dockerfile struct {
	stages []instructions.Stage
	// globals come before the first FROM.
	globals       []instructions.ArgCommand
	escape        rune
	namesPlatform bool
}

func readDockerfile(source []byte) (*dockerfile, error) {
	source = plainLines(source)
	if syntax, _, where, found := parser.DetectSyntax(source); found && !dockersSyntax.MatchString(syntax) {
		return nil, blame(unsupported("a syntax other than docker/dockerfile", "remove the line"), where, syntax)
	}
	parsed, err := parser.Parse(bytes.NewReader(source))
	if err != nil {
		return nil, syntaxError(err)
	}
	if count := len(parsed.AST.Children); count > maxInstructions {
		return nil, Errorf(Limit, "the Dockerfile has %d instructions; the limit is %d", count, maxInstructions)
	}
	d := &dockerfile{escape: parsed.EscapeToken, namesPlatform: platformArgs.Match(source)}
	d.stages, d.globals, err = instructions.Parse(parsed.AST, nil)
	if err != nil {
		return nil, syntaxError(err)
	}
	if len(d.stages) == 0 {
		return nil, Errorf(Refused, "the Dockerfile has no FROM")
	}
	return d, nil
}

// plainLines gives a file as UTF-8 with line feeds, however an editor saved it.
func plainLines(saved []byte) []byte {
	lines, end := records.Text(saved), "\r\n"
	if !bytes.Contains(bytes.TrimSpace(lines), []byte("\n")) {
		end = "\r"
	}
	return bytes.ReplaceAll(lines, []byte(end), []byte("\n"))
}

func syntaxError(err error) error {
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 {
		return blame(Errorf(Refused, "%s", Brief(located.Error())), located.Locations[0], "")
	}
	return Errorf(Refused, "%s", Brief(err.Error()))
}

// blame gives an [*Error] its place, unless it has one.
func blame(err error, where []parser.Range, instruction string) error {
	failure, ok := errors.AsType[*Error](err)
	if !ok || failure.Line > 0 || len(where) == 0 {
		return err
	}
	placed := *failure
	placed.Line, placed.Instruction = where[0].Start.Line, Brief(instruction)
	return &placed
}

// Brief makes one short line of a caller's text.
func Brief(said string) string {
	line := strings.Join(strings.Fields(said), " ")
	if short := fmt.Sprintf("%.200s", line); short != line {
		line = short + "…"
	}
	return text.Printable(line)
}

// build builds the target, and only the stages that it needs.
func (d *dockerfile) build(ctx context.Context, b *Builder) (*Stage, error) {
	r, err := newReader(ctx, d, b)
	if err != nil {
		return nil, err
	}
	target := len(d.stages) - 1
	if name := b.options.Target; name != "" {
		if target = d.stageNamed(name, len(d.stages)); target < 0 {
			return nil, Errorf(Refused, "the Dockerfile has no stage %.100q", name)
		}
	}
	// All is checked before anything runs.
	needed := map[int]bool{target: true}
	for i := target; i >= 0; i-- {
		if needed[i] {
			if err := r.check(i, needed); err != nil {
				return nil, err
			}
		}
	}
	for i := range target + 1 {
		if needed[i] {
			if err := r.buildStage(ctx, i); err != nil {
				return nil, err
			}
		}
	}
	return r.built[target].Stage, nil
}

// stageNamed looks among the first so many stages. It returns -1 if none has the name.
func (d *dockerfile) stageNamed(name string, before int) int {
	for i, stage := range slices.Backward(d.stages[:before]) {
		if stage.Name != "" && strings.EqualFold(stage.Name, name) {
			return i
		}
	}
	return -1
}

// sourceStage is the stage that a COPY --from names, or -1 for an image.
func (d *dockerfile) sourceStage(from string, current int) (int, error) {
	index, err := strconv.Atoi(from)
	if err != nil {
		if index = d.stageNamed(from, current); index >= 0 || d.stageNamed(from, len(d.stages)) < 0 {
			return index, nil
		}
	}
	if index < 0 || index >= current {
		return 0, Errorf(Refused, "--from=%.100s is not an earlier stage", from)
	}
	return index, nil
}

// check expands a stage's FROM, refuses what is not supported in it, and notes the stages that it needs.
func (r *reader) check(index int, needed map[int]bool) error {
	stage := &r.stages[index]
	if err := r.checkFrom(stage); err != nil {
		return blame(err, stage.Location, stage.SourceCode)
	}
	needed[r.stageNamed(stage.BaseName, index)] = true
	for _, command := range stage.Commands {
		err := checkCommand(command)
		if c, ok := command.(*instructions.CopyCommand); ok && c.From != "" && err == nil {
			var source int
			source, err = r.sourceStage(c.From, index)
			needed[source] = true
		}
		if err != nil {
			return blame(err, command.Location(), fmt.Sprint(command))
		}
	}
	return nil
}

func (r *reader) checkFrom(stage *instructions.Stage) (err error) {
	expand := r.expander(r.globalArgs, false)
	if stage.Platform, err = expand(stage.Platform); err != nil {
		return err
	}
	stage.BaseName, err = expand(stage.BaseName)
	switch {
	case err != nil:
		return err
	case stage.BaseName == "":
		return Errorf(Refused, "the image's name is empty")
	case stage.BaseName == "scratch":
		return unsupported("FROM scratch", "start from a small image, such as busybox")
	}
	return nil
}

func checkCommand(command instructions.Command) error {
	switch c := command.(type) {
	case *instructions.OnbuildCommand:
		return unsupported("ONBUILD", "put the instruction in the Dockerfile that needs it")
	case *instructions.RunCommand:
		for _, flag := range slices.Sorted(slices.Values(c.FlagsUsed)) {
			if flag != "network" {
				return unsupported("RUN --"+flag, "leave it out, and COPY what the command needs")
			}
		}
		if instructions.GetNetwork(c) == instructions.NetworkHost {
			return unsupported("RUN --network=host", "a step has the sandbox's network, or none")
		}
	case *instructions.CopyCommand:
		switch {
		case c.Parents:
			return unsupported("COPY --parents", "copy each folder by itself")
		case len(c.ExcludePatterns) > 0:
			return unsupported("COPY --exclude", "use .dockerignore")
		case strings.Contains(c.From, "$"):
			return unsupported("a variable in COPY --from", "name the image in a FROM, and copy from that stage")
		}
	case *instructions.AddCommand:
		if len(c.ExcludePatterns) > 0 {
			return unsupported("ADD --exclude", "use .dockerignore")
		}
		if c.Checksum != "" || slices.ContainsFunc(c.SourcePaths, remoteSource.MatchString) {
			return unsupported("ADD of a URL or a git repository", "fetch it in a RUN")
		}
	}
	return nil
}
