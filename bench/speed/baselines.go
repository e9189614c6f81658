//go:build linux

package main

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandq/sandq/bench/internal/rig"
)

//go:embed fork_loop.py
var forkLoopSource string

// unpackImage puts the image's own Python on the host's disk, with each program
// as a file. Inside a container it would be slowed by the storage driver.
func (b *bench) unpackImage() error {
	if err := os.MkdirAll(b.path("root/programs"), 0o700); err != nil {
		return err
	}
	_, err := b.output("sh", "-ec", `id=$(docker create "$0" true); docker export "$id" | tar -x -C "$1" --exclude='dev/*'; docker rm "$id"`, b.Image, b.path("root"))
	files := map[string]string{"one": printOne, "double": double, "prints": manyPrints}
	for i, program := range b.programs {
		files[strconv.Itoa(i)] = program
	}
	for name, program := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(b.path("root/programs"), name+".py"), []byte(program), 0o600))
	}
	return err
}

// plain runs one of the unpacked programs with no sandbox.
func (b *bench) plain(name, stdin string) error {
	python := "/usr/local/bin/python3"
	if _, err := os.Lstat(b.path("root") + python); err != nil {
		python = "/usr/bin/python3"
	}
	command := exec.CommandContext(b.ctx, python, "/programs/"+name+".py")
	command.Dir, command.Env, command.Stdin = "/", []string{"LANG=C.UTF-8"}, strings.NewReader(stdin)
	command.SysProcAttr = &syscall.SysProcAttr{Chroot: b.path("root")}
	if os.Geteuid() != 0 {
		command.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		command.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
	}
	_, err := rig.Output(command)
	return err
}

func (b *bench) startIdleContainer() (err error) {
	b.idleContainer, err = b.startIdle(b.Image)
	return err
}

// startIdle starts a container for docker exec.
func (b *bench) startIdle(image string) (id string, err error) {
	id, err = b.output("docker", slices.Concat([]string{"run", "--detach", "--rm", "--cpus", fmt.Sprint(b.Concurrency)}, rig.Lockdown, []string{image, "sleep", "3600"})...)
	if err == nil {
		b.atClose(exec.Command("docker", "rm", "--force", id).Run)
	}
	return id, err
}

func (b *bench) dockerExec(argv ...string) error {
	_, err := b.output("docker", append([]string{"exec", b.idleContainer}, argv...)...)
	return err
}

func (b *bench) dockerRun(program string) error {
	_, err := b.output("docker", slices.Concat([]string{"run", "--rm", "--cpus", "1"}, rig.Lockdown, []string{b.Image, "python3", "-c", program})...)
	return err
}

func (b *bench) forkLoop() (float64, error) {
	programs, err := json.Marshal(b.programs)
	if err != nil {
		return 0, err
	}
	command := exec.CommandContext(b.ctx, "docker", "exec", "--interactive", b.idleContainer, "python3", "-c", forkLoopSource, fmt.Sprint(b.Concurrency), fmt.Sprint(b.share()))
	command.Stdin = strings.NewReader(string(programs))
	rate, err := rig.Output(command)
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(rate, 64)
}

// share is how often a baseline with no start-up to amortise runs each program.
func (b *bench) share() int { return max(1, b.Repeat/4) }
