//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/jobs"
)

// growth runs each workload at two sizes, once.
func (b *bench) growth() error {
	flood := func(bytes int, limit jobs.OutputLimit) jobs.Job {
		return jobs.Job{Code: fmt.Sprintf("yes | head -c %d", bytes), Language: "sh", OnOutputLimit: limit}
	}
	fmt.Print("\n| Ten times the… | Seconds | Time grew | Producer's peak | Worker's peak so far |\n|---|---:|---:|---:|---:|\n")
	for _, workload := range []struct {
		name string
		run  func(scale int) (batchRun, error)
	}{
		{"jobs: 500 to 5,000", func(scale int) (batchRun, error) {
			return b.batch(true, 500*scale, func(int) jobs.Job { return jobs.Job{Code: printOne} })
		}},
		{"sessions: 4 to 40, of 5 jobs each", func(scale int) (batchRun, error) {
			user := uuid.NewString()
			return b.batch(true, 20*scale, func(i int) jobs.Job {
				return jobs.Job{Code: printOne, Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "bench", User: user, Session: fmt.Sprint(i / 5)}}
			})
		}},
		{"output kept: 100 kB to 1 MB, 100 jobs", func(scale int) (batchRun, error) {
			return b.batch(true, 100, func(int) jobs.Job { return flood(100_000*scale, jobs.OutputStop) })
		}},
		{"output truncated: 100 MB to 1 GB, one job", func(scale int) (batchRun, error) {
			return b.batch(true, 1, func(int) jobs.Job { return flood(100_000_000*scale, jobs.OutputTruncate) })
		}},
	} {
		var runs [2]batchRun
		for i, scale := range []int{1, 10} {
			err := b.settle()
			if err == nil {
				runs[i], err = workload.run(scale)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", workload.name, err)
			}
		}
		small, large := runs[0].wall.Seconds(), runs[1].wall.Seconds()
		fmt.Printf("| %s | %.1f to %.1f | %.1f× | %d MB | %d MB |\n",
			workload.name, small, large, large/small, runs[1].peakBytes/1e6, peakBytes(b.worker.Process.Pid)/1e6)
	}

	if err := b.settle(); err != nil {
		return err
	}
	const idle = 10 * time.Second
	before := readProcess(b.worker.Process.Pid).own
	time.Sleep(idle)
	fmt.Printf("\nAn idle worker uses %.1f%% of a core.\n", 100*(readProcess(b.worker.Process.Pid).own-before).Seconds()/idle.Seconds())
	return nil
}
