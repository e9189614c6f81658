//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/sandq/sandq/bench/internal/figures"
	"github.com/sandq/sandq/bench/internal/rig"
)

const (
	commandsEachRound = 20
	speedTarget       = 10
)

// printLatency runs the same command each way, beside the idle machines.
func (b *bench) printLatency(ctx context.Context) (err error) {
	job := inSession(0, "sh", "-c", "echo 1")
	theirs, err := rig.Output(exec.CommandContext(ctx, "docker", "run", "--detach", "--network", "none", b.Image,
		"sleep", "3600"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, exec.Command("docker", "rm", "--force", theirs).Run()) }()
	ways := []struct {
		name   string
		run    func() error
		rounds []float64
	}{
		{name: "`docker exec`", run: func() error {
			return exec.CommandContext(ctx, "docker", append([]string{"exec", theirs}, job.Command...)...).Run()
		}},
		{name: "sandq, through Redis", run: func() error { return b.Run(ctx, job) }},
		{name: "sandq, embedded", run: func() error { return rig.Succeeded(b.Pool.Run(ctx, job), nil) }},
	}
	for range b.Rounds {
		for i := range ways {
			var times []float64
			for range commandsEachRound {
				began := time.Now()
				if err := ways[i].run(); err != nil {
					return fmt.Errorf("%s: %w", ways[i].name, err)
				}
				times = append(times, time.Since(began).Seconds()*1000)
			}
			ways[i].rounds = append(ways[i].rounds, figures.Median(times))
		}
	}

	fmt.Printf("\n| `sh -c 'echo 1'` in a machine | Median ms | Times as fast | Target |\n|---|---:|---:|---|\n")
	fmt.Printf("| %s | %s | 1 | |\n", ways[0].name, figures.Spread(ways[0].rounds))
	for _, way := range ways[1:] {
		var ratios []float64
		for round, took := range way.rounds {
			ratios = append(ratios, ways[0].rounds[round]/took)
		}
		fmt.Printf("| %s | %s | %s | ≥ %d: %s |\n", way.name, figures.Spread(way.rounds), figures.Spread(ratios), speedTarget, figures.Outcome(figures.Median(ratios) >= speedTarget))
	}
	return nil
}
