//go:build linux

package main

import (
	"fmt"

	"github.com/sandq/sandq/jobs"
)

// release compares throughput through Redis with the first release's, each with a Redis and a worker of its own.
func (b *bench) release() error {
	if b.Release == "" {
		return nil
	}
	old := &bench{options: b.options, ctx: b.ctx, programs: b.programs, folder: b.folder, instance: b.instance + "-release"}
	old.Binaries = b.Release
	b.atClose(old.close)
	if err := old.startServices(); err != nil {
		return fmt.Errorf("the first release: %w", err)
	}
	through := func(side *bench) func() (float64, error) {
		return func() (float64, error) {
			run, err := side.batch(true, len(b.programs)*b.Repeat, func(i int) jobs.Job { return jobs.Job{Code: b.programs[i%len(b.programs)]} })
			return run.perSecond, err
		}
	}
	before := &row{name: "The first release", usesSpares: true, measure: through(old)}
	rows := []*row{{name: "This version", against: before, atLeast: 1, usesSpares: true, measure: through(b)}, before}
	if err := b.interleave(rows); err != nil {
		return err
	}
	printRows("The programs, through Redis", "Jobs a second", rows)
	return nil
}
