//go:build linux

package main

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/bench/internal/rig"
)

// machineFlags restate a machine's limits.
var machineFlags = strings.Fields(`--detach --network none --log-driver none --security-opt no-new-privileges
	--cpus 1 --memory 1g --memory-swap 1g --pids-limit 1024`)

func docker(ctx context.Context, args ...string) (string, error) {
	return rig.Output(exec.CommandContext(ctx, "docker", args...))
}

func (b *bench) dockerRuns(ctx context.Context) (float64, error) {
	args := slices.Concat([]string{"run", "--rm", "--cpus", "1"}, rig.Lockdown, []string{b.Image, "true"})
	return rig.Rate(max(b.Count/3, 1), b.Concurrency, func(int) error {
		_, err := docker(ctx, args...)
		return err
	})
}

// dockerGroup is containers that are removed together, even if their start was interrupted.
type dockerGroup string

func newDockerGroup() dockerGroup { return dockerGroup("sandq-bench=" + uuid.NewString()) }

func (g dockerGroup) start(ctx context.Context, image string) (id string, _ error) {
	args := slices.Concat([]string{"run", "--label", string(g)}, machineFlags, []string{image, "sleep", "3600"})
	return docker(ctx, args...)
}

func (g dockerGroup) remove() error {
	ids, err := docker(context.Background(), "ps", "--all", "--quiet", "--filter", "label="+string(g))
	if ids != "" {
		_, err = docker(context.Background(), append([]string{"rm", "--force"}, strings.Fields(ids)...)...)
	}
	return err
}

func (b *bench) dockerMachines(ctx context.Context) (float64, error) {
	group := newDockerGroup()
	rate, err := rig.Rate(b.Count, b.Concurrency, func(int) error {
		_, err := group.start(ctx, b.Image)
		return err
	})
	return rate, errors.Join(err, group.remove())
}

func (b *bench) dockerCommit(ctx context.Context) (_ float64, err error) {
	group, image := newDockerGroup(), ""
	defer func() {
		err = errors.Join(err, group.remove())
		if image != "" {
			err = errors.Join(err, exec.Command("docker", "image", "rm", image).Run())
		}
	}()
	source, err := group.start(ctx, b.LargeImage)
	if err != nil {
		return 0, err
	}
	if _, err := docker(ctx, "exec", source, "sh", "-ec", makeChanges); err != nil {
		return 0, err
	}
	settle()
	began := time.Now()
	if image, err = docker(ctx, "commit", source); err != nil {
		return 0, err
	}
	fork, err := group.start(ctx, image)
	took := time.Since(began)
	if err == nil {
		_, err = docker(ctx, "exec", fork, "sh", "-ec", checkChanges)
	}
	return 1 / took.Seconds(), err
}
