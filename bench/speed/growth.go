//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

// withoutSpares names a sandbox in which a small run gets no head start.
const withoutSpares = "cold"

// growth runs each workload at two sizes.
func (b *bench) growth() error {
	var rows []*row
	var producerPeak int64
	seconds := func(run batchRun, err error) (float64, error) {
		producerPeak = max(producerPeak, run.peakBytes)
		return run.wall.Seconds(), err
	}
	for _, workload := range []struct {
		small, large string
		run          func(scale int) (batchRun, error)
	}{
		{"500 jobs", "5,000 jobs", func(scale int) (batchRun, error) {
			return b.batch(true, 500*scale, func(int) jobs.Job { return jobs.Job{Code: printOne} })
		}},
		{"6 sessions of 5 jobs", "60 sessions", func(scale int) (batchRun, error) {
			// Both sizes start on a full worker, where a new session waits for an eviction.
			if _, err := b.sessions(sandbox.Default("").MaxScopes); err != nil {
				return batchRun{}, err
			}
			return b.sessions(6 * scale)
		}},
		{"100 jobs that keep 100 kB of output", "100 that keep 1 MB", func(scale int) (batchRun, error) {
			return b.batch(true, 100, func(int) jobs.Job { return flood(100_000*scale, jobs.OutputStop) })
		}},
		{"One job that writes 100 MB, truncated", "One that writes 1 GB", func(scale int) (batchRun, error) {
			return b.batch(true, 1, func(int) jobs.Job { return flood(100_000_000*scale, jobs.OutputTruncate) })
		}},
	} {
		small := &row{name: workload.small, usesSpares: true, measure: func() (float64, error) { return seconds(workload.run(1)) }}
		rows = append(rows, small, &row{
			name: workload.large, against: small, atMost: 10, usesSpares: true, measure: func() (float64, error) { return seconds(workload.run(10)) },
		})
	}
	if err := b.interleave(rows); err != nil {
		return err
	}
	printRows("Ten times the work", "Seconds", rows)

	const idle = 10 * time.Second
	worker := b.worker.Process.Pid
	before := allProcesses()[worker].own
	time.Sleep(idle)
	used := allProcesses()[worker].own - before
	workerPeak, err := peakBytes(worker)
	fmt.Printf("\nThe producer's peak was %d MB, and the worker's %d MB. An idle worker uses %.1f%% of a core.\n",
		producerPeak/1e6, workerPeak/1e6, 100*used.Seconds()/idle.Seconds())
	return err
}

func (b *bench) sessions(count int) (batchRun, error) {
	const jobsEach = 5
	user := uuid.NewString()
	return b.batch(true, jobsEach*count, func(i int) jobs.Job {
		identity := jobs.Identity{Agent: "bench", User: user, Session: fmt.Sprint(i / jobsEach)}
		return jobs.Job{Code: printOne, Sandbox: withoutSpares, Scope: jobs.ScopeSession, Identity: identity}
	})
}

func flood(bytes int, limit jobs.OutputLimit) jobs.Job {
	return jobs.Job{Code: fmt.Sprintf("yes | head -c %d", bytes), Language: "sh", OnOutputLimit: limit}
}
