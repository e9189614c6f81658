//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/bench/internal/figures"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

const (
	idleTarget = 10 * limits.MiB
	// ociTarget is for all that the host spends on a machine of that engine.
	ociTarget = 6 * limits.MiB
	// rest is longer than a supervisor waits before it gives memory back, and than a worker before it looks.
	rest = 5 * time.Second
)

// printMemory creates the sessions, has each work, and measures them once they are idle.
func (b *bench) printMemory(ctx context.Context) error {
	before, err := availableMemory()
	if err != nil {
		return err
	}
	began := time.Now()
	if err := b.inEach(func(number int) error {
		if _, _, err := b.Queue.CreateSession(ctx, service.Caller{}, service.SessionRequest{Session: inSession(number)}); err != nil {
			return err
		}
		return b.Run(ctx, inSession(number, "sh", "-c", fmt.Sprintf("seq 20000; echo %d > note", number)))
	}); err != nil {
		return err
	}
	took := time.Since(began)
	time.Sleep(rest)
	idleCores, err := busyCores(rest)
	if err != nil {
		return err
	}
	after, err := availableMemory()
	if err != nil {
		return err
	}
	promised := b.Pool.Stats().MemoryPromised
	containers, err := b.Pool.Sandboxes()[0].Containers(ctx, false)
	if err != nil {
		return err
	}
	var total, largest limits.Bytes
	for _, container := range containers {
		if container.Memory == 0 {
			return fmt.Errorf("the engine did not measure %s", container.Name)
		}
		total, largest = total+container.Memory, max(largest, container.Memory)
	}
	if err := b.inEach(func(number int) error {
		return b.Run(ctx, inSession(number, "grep", "-qx", fmt.Sprint(number), "note"))
	}); err != nil {
		return err
	}

	each := func(sum limits.Bytes) float64 { return float64(sum) / float64(limits.MiB) / float64(b.Sessions) }
	fmt.Printf("\n%d sessions of 1 GiB were created on one worker in %.0f s, and all kept their files.\n", b.Sessions, took.Seconds())
	fmt.Printf("\n| An idle machine | MiB | Target |\n|---|---:|---|\n")
	fmt.Printf("| Its container, as its engine counts: mean | %.1f | |\n", each(total))
	fmt.Printf("| The same: largest | %.1f | < 10: %s |\n", float64(largest)/float64(limits.MiB), figures.Outcome(largest < idleTarget))
	target := ""
	if before-after < total/2 {
		target = "not valid: other programs freed memory meanwhile"
	} else if b.Engine == sandbox.EngineOCI {
		target = "< 6: " + figures.Outcome(before-after < ociTarget*limits.Bytes(b.Sessions))
	}
	fmt.Printf("| This host's loss of available memory, with the engine's processes for it | %.1f | %s |\n",
		each(before-after), target)
	fmt.Printf("| Set aside from the allowance | %.1f | |\n", each(promised))
	fmt.Printf("\nWhile all were idle, this host used %.2f cores.\n", idleCores)
	return nil
}

func (b *bench) inEach(do func(number int) error) error {
	var all errgroup.Group
	for number := range b.Sessions {
		all.Go(func() error { return do(number) })
	}
	return all.Wait()
}

// busyCores is the whole host's use over the coming interval.
func busyCores(interval time.Duration) (float64, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	before, beforeErr := proc.Stat()
	time.Sleep(interval)
	after, err := proc.Stat()
	busy := func(cpu procfs.CPUStat) float64 { return cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ }
	return (busy(after.CPUTotal) - busy(before.CPUTotal)) / interval.Seconds(), errors.Join(beforeErr, err)
}

func availableMemory() (limits.Bytes, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	info, err := proc.Meminfo()
	if err != nil {
		return 0, err
	}
	return limits.Bytes(*info.MemAvailableBytes), nil
}
