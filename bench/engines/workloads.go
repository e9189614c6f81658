//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

// The changes are 100 files of 100 kB.
const (
	makeChanges = `mkdir /changes; cd /changes; head -c 10000000 /dev/urandom | split -b 100000
		md5sum x* >sums`
	checkChanges = `cd /changes; md5sum --quiet --check sums`
)

// callersPerSlot keeps the worker's queue full.
const callersPerSlot = 4

// executions runs so many jobs that the spare containers, which it uses up first, do not count.
func (b *bench) executions(ctx context.Context, engine string) (rate float64, _ error) {
	d := sandbox.Default(jobs.DefaultSandbox)
	d.Image = b.Image
	count := b.Count
	if engine == sandbox.EngineOCI {
		count *= 4
	}
	err := rig.WithFleet(ctx, engine, b.Concurrency, []sandbox.Definition{d}, func(f rig.Fleet) (err error) {
		run := func(int) error { return f.Run(ctx, jobs.Job{Command: []string{"true"}, Scope: jobs.ScopeExecution}) }
		callers := callersPerSlot * b.Concurrency
		if _, err := rig.Rate(callers, callers, run); err != nil {
			return err
		}
		rate, err = rig.Rate(count, callers, run)
		return err
	})
	return rate, err
}

func (b *bench) withMachines(ctx context.Context, engine, image string, use func(rig.Fleet) error) error {
	d := sandbox.DefaultMachine(jobs.DefaultSandbox)
	d.Image, d.MaxScopes, d.Spares, d.TimeoutSeconds = image, b.Count+3, new(0), 3600
	return rig.WithFleet(ctx, engine, b.Concurrency, []sandbox.Definition{d}, func(f rig.Fleet) error {
		if _, err := create(ctx, f, "first", ""); err != nil { // it waits for the worker
			return err
		}
		return use(f)
	})
}

func inMachine(name, script string) jobs.Job {
	return jobs.Job{
		Command: []string{"sh", "-ec", script}, Scope: jobs.ScopeSession, RequireState: true,
		Identity: jobs.Identity{Agent: "bench", User: "bench", Session: name},
	}
}

func create(ctx context.Context, f rig.Fleet, name, snapshot string) (key string, _ error) {
	request := service.SessionRequest{Session: inMachine(name, ""), Lease: jobs.Lease{Snapshot: snapshot}}
	session, _, err := f.Queue.CreateSession(ctx, service.Caller{}, request)
	return session.Key, err
}

func (b *bench) machines(ctx context.Context, engine string) (rate float64, _ error) {
	err := b.withMachines(ctx, engine, b.Image, func(f rig.Fleet) (err error) {
		rate, err = rig.Rate(b.Count, b.Count, func(i int) error {
			_, err := create(ctx, f, fmt.Sprint(i), "")
			return err
		})
		return err
	})
	return rate, err
}

func (b *bench) snapshot(ctx context.Context, engine string) (rate float64, _ error) {
	err := b.withMachines(ctx, engine, b.LargeImage, func(f rig.Fleet) error {
		source, err := create(ctx, f, "source", "")
		if err == nil {
			err = f.Run(ctx, inMachine("source", makeChanges))
		}
		if err != nil {
			return err
		}
		settle()
		began := time.Now()
		snapshot, err := f.Queue.CreateSnapshot(ctx, service.Caller{}, source, 3600)
		if err != nil {
			return err
		}
		_, err = create(ctx, f, "fork", snapshot.ID)
		rate = 1 / time.Since(began).Seconds()
		if err == nil {
			err = f.Run(ctx, inMachine("fork", checkChanges))
		}
		return errors.Join(err, f.Queue.DeleteSnapshot(ctx, service.Caller{}, snapshot.ID))
	})
	return rate, err
}
