//go:build linux

package main

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sandq/sandq/bench/internal/figures"
	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

// The sandboxes of this part.
const (
	noPython     = "no-python"
	withBytecode = "with-bytecode"
	noBytecode   = "no-bytecode"
)

const (
	twelveImports = "import argparse, asyncio, csv, dataclasses, datetime, decimal, fractions, json, logging, statistics, subprocess, unittest\n"
	manyPrints    = "for i in range(100_000): print(i)\n"
	library       = `"$(python3 -c 'import os; print(os.path.dirname(os.__file__))')"`
)

// imageSandboxes builds one image with all the standard library's .pyc files and one with none, and returns their settings.
func (b *bench) imageSandboxes() (string, error) {
	if !slices.Contains(b.Only, "images") {
		return "", nil
	}
	config := fmt.Sprintf("  %s: {image: %q, spares: 0}\n", noPython, b.PlainImage)
	for name, change := range map[string]string{
		withBytecode: "python3 -m compileall -q " + library + "; true",
		noBytecode:   "find " + library + " -name __pycache__ -prune -exec rm -r {} +",
	} {
		build := exec.CommandContext(b.ctx, "docker", "build", "--quiet", "--tag", "sandq-bench:"+name, "-")
		build.Stdin = strings.NewReader("FROM " + b.Image + "\nRUN " + change)
		if _, err := rig.Output(build); err != nil {
			return "", err
		}
		config += fmt.Sprintf("  %s: {image: \"sandq-bench:%[1]s\", spares: 0}\n", name)
	}
	return config, rig.Provide(b.ctx, b.Engine, b.PlainImage, "sandq-bench:"+withBytecode, "sandq-bench:"+noBytecode)
}

// images measures what must not depend on the image.
func (b *bench) images() error {
	idle, err := b.startIdle(b.PlainImage)
	if err != nil {
		return err
	}
	execShell := &row{name: "`docker exec`", measure: func() (float64, error) {
		return rig.Rate(40, b.Concurrency, func(int) error { _, err := b.output("docker", "exec", idle, "sh", "-c", "true"); return err })
	}}
	shells := []*row{
		{name: "sandq, through Redis", against: execShell, atLeast: 20, measure: func() (float64, error) {
			run, err := b.batch(true, len(b.programs)*b.Repeat, func(int) jobs.Job { return jobs.Job{Sandbox: noPython, Command: []string{"sh", "-c", "true"}} })
			return run.perSecond, err
		}},
		execShell,
	}

	var times []*row
	for _, way := range []struct {
		name string
		job  jobs.Job
	}{{"forked", jobs.Job{Code: twelveImports}}, {"as a command", jobs.Job{Command: []string{"python3", "-c", twelveImports}}}} {
		with := &row{name: "Twelve imports, " + way.name + ", with `.pyc` files", measure: b.medianRun(withBytecode, way.job)}
		times = append(times, &row{name: "Twelve imports, " + way.name + ", without", against: with, atMost: 1.2, measure: b.medianRun(noBytecode, way.job)}, with)
	}
	plainPrints := &row{name: "100,000 calls of `print`, plain `python3`", measure: func() (float64, error) {
		all, err := timings(9, 0, func() error { return b.plain("prints", "") })
		return figures.Percentile(all, 50), err
	}}
	times = append(times, &row{name: "100,000 calls of `print`, sandq", against: plainPrints, measure: b.medianRun(withBytecode, jobs.Job{Code: manyPrints})}, plainPrints)

	if err := b.interleave(slices.Concat(shells, times)); err != nil {
		return err
	}
	printRows("`sh -c true` in an image with no Python", "Runs a second", shells)
	printRows("A warm job's run", "Milliseconds", times)
	return b.printIdleMemory()
}

// medianRun gives the run time of a job in a warm batch container.
func (b *bench) medianRun(sandbox string, job jobs.Job) func() (float64, error) {
	job.Sandbox, job.Scope, job.Batch = sandbox, jobs.ScopeBatch, "images"
	return func() (float64, error) {
		var all []float64
		for range 15 {
			result, err := b.client.Run(b.ctx, job)
			if err := passed(result, err); err != nil {
				return 0, err
			}
			all = append(all, result.Timing.RunMS)
		}
		return figures.Percentile(all, 50), nil
	}
}

// printIdleMemory measures a session's container after it has worked, so that the supervisor's heap is at its usual size.
func (b *bench) printIdleMemory() error {
	const target = 5 * limits.MiB
	job := jobs.Job{
		Sandbox: noPython, Command: []string{"sh", "-c", "true"},
		Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "bench", User: "bench", Session: "idle"},
	}
	var container string
	for range 1000 {
		result, err := b.client.Run(b.ctx, job)
		if err := passed(result, err); err != nil {
			return err
		}
		container = result.Sandbox.Container
	}
	time.Sleep(time.Second)
	d := sandbox.Default(noPython)
	d.Image = b.PlainImage
	s, err := sandbox.Dial(b.ctx, d, sandbox.Host{Instance: b.instance, Engine: b.Engine})
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }()
	all, err := s.Containers(b.ctx, true)
	i := slices.IndexFunc(all, func(c sandbox.ContainerInfo) bool { return strings.HasPrefix(c.ID, container) })
	if i < 0 || all[i].Memory == 0 {
		return errors.Join(err, fmt.Errorf("the engine did not measure container %s", container))
	}
	fmt.Printf("\nAn idle container with no zygote holds %s after 1,000 jobs, as its engine counts (under %v: %s).\n",
		humanize.IBytes(uint64(all[i].Memory)), target, figures.Outcome(all[i].Memory < target))
	return nil
}
