package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/limits"
)

const (
	maxSteps     = 2000
	maxStepBytes = limits.MiB

	defaultUser = "user"
	// addUser makes the user $1, with a home, unless there is one. As at E2B, the default user may use sudo.
	addUser = `id -u "$1" >/dev/null 2>&1 && exit
set -e
if command -v useradd >/dev/null; then
	useradd --create-home --shell /bin/bash -- "$1"
else
	id=1000
	while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do id=$((id + 1)); done
	echo "$1:x:$id:$id::/home/$1:/bin/bash" >>/etc/passwd
	echo "$1:x:$id:" >>/etc/group
	mkdir -p "/home/$1"
	chown "$id:$id" "/home/$1"
fi
[ "$1" != user ] || { mkdir -p /etc/sudoers.d && echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/user; }`
)

// templateStep is an instruction, as the SDK has parsed it.
type templateStep struct {
	Type      string
	Args      []string
	FilesHash string
	// Force skips the cache from here on.
	Force bool
}

func (s *templateStep) arg(index int) string {
	if index < len(s.Args) {
		return s.Args[index]
	}
	return ""
}

func checkSteps(steps []templateStep) error {
	size, leastArgs := 0, map[string]int{"RUN": 1, "COPY": 2, "ADD": 2, "ENV": 2, "ARG": 2, "WORKDIR": 1, "USER": 1}
	for i := range steps {
		step := &steps[i]
		step.Type = strings.ToUpper(step.Type)
		least, known := leastArgs[step.Type]
		switch {
		case !known:
			return notOffered(fmt.Sprintf("template steps of type %.40q", step.Type),
				"use RUN, COPY, ENV, WORKDIR or USER")
		case len(step.Args) < least:
			return refuse(http.StatusBadRequest, "steps.%d: %s needs %d or more args", i, step.Type, least)
		}
		size += len(strings.Join(step.Args, " ")) + len(step.FilesHash)
	}
	if len(steps) > maxSteps || size > int(maxStepBytes) {
		return refuse(http.StatusBadRequest, "steps: the limit is %d of them, with %v together", maxSteps, maxStepBytes)
	}
	return nil
}

// recipe is a template's steps, for the builder.
type recipe struct {
	*client
	base string
	// fresh is set for a base that is no template, and so lacks E2B's default user.
	fresh bool
	steps []templateStep
}

func (r *recipe) build(ctx context.Context, b *build.Builder) (*build.Stage, error) {
	b.Logf("FROM %s", cmp.Or(r.base, baseTemplate))
	stage, err := b.From(ctx, r.base)
	if err == nil && r.fresh {
		err = setUser(ctx, stage, defaultUser)
		stage.SetWorkdir("/home/" + defaultUser)
	}
	if err != nil {
		return nil, err
	}
	for i := range r.steps {
		step := &r.steps[i]
		instruction := build.Brief(step.Type + " " + strings.Join(step.Args, " "))
		b.Logf("step %d of %d: %s", i+1, len(r.steps), instruction)
		if step.Force {
			b.SkipCache()
		}
		err := r.apply(ctx, b, stage, step)
		if failure, ok := errors.AsType[*build.Error](err); ok {
			placed := *failure
			placed.Line, placed.Instruction, err = i+1, instruction, &placed
		}
		if err != nil {
			return nil, err
		}
	}
	return stage, nil
}

func (r *recipe) apply(ctx context.Context, b *build.Builder, stage *build.Stage, step *templateStep) error {
	switch step.Type {
	case "RUN":
		// A login shell may reset PATH.
		const script = `export PATH="$1:$PATH"; eval "set --; $2"`
		argv := []string{"/bin/bash", "-l", "-c", script, "bash", stage.Env()["PATH"], step.arg(0)}
		return stage.Run(ctx, build.Command{Argv: argv, User: step.arg(1)})
	case "COPY", "ADD":
		return r.copy(ctx, b, stage, step)
	case "WORKDIR":
		stage.SetWorkdir(step.arg(0))
	case "USER":
		return setUser(ctx, stage, step.arg(0))
	default:
		return setVariables(stage, step.Args)
	}
	return nil
}

func setUser(ctx context.Context, stage *build.Stage, user string) error {
	name, _, _ := strings.Cut(user, ":")
	if name != "root" && strings.Trim(name, "0123456789") != "" {
		command := build.Command{Argv: []string{"/bin/sh", "-c", addUser, "sh", name}, User: "0"}
		if err := stage.Run(ctx, command); err != nil {
			return err
		}
	}
	stage.Config.User = user
	return nil
}

// setVariables expands $NAME and ${NAME}, and runs no commands.
func setVariables(stage *build.Stage, pairs []string) error {
	env, room := stage.Env(), int(limits.MaxArguments)-len(strings.Join(stage.Config.Env, ""))
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		value := os.Expand(pairs[1], func(name string) string {
			name, fallback, _ := strings.Cut(name, ":-")
			value := cmp.Or(env[name], fallback)
			if room -= len(value); room < 0 {
				return ""
			}
			return value
		})
		if room < 0 {
			return build.Errorf(build.Limit, "the variables have more than %v", limits.MaxArguments)
		}
		if err := stage.SetEnv(pairs[0], value); err != nil {
			return err
		}
	}
	return nil
}

// copy takes the part of its source before any glob, since the upload has only what matched.
func (r *recipe) copy(ctx context.Context, b *build.Builder, stage *build.Stage, step *templateStep) error {
	upload, err := r.findUpload(ctx, step.FilesHash)
	if err != nil {
		return err
	}
	if upload == "" {
		return build.Errorf(build.Refused, "its files have not been uploaded")
	}
	from, err := b.From(ctx, upload)
	if err != nil {
		return err
	}
	source := step.arg(0)
	if glob := strings.IndexAny(source, "*?[{"); glob >= 0 {
		source, _ = path.Split(source[:glob])
	}
	return stage.Copy(ctx, build.Copy{
		From: from, Sources: []string{path.Join(uploadFolder, path.Join("/", source))}, Target: step.arg(1),
		Owner: cmp.Or(step.arg(2), stage.Config.User, "0"), Mode: step.arg(3),
	})
}
