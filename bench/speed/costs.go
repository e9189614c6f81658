//go:build linux

package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/sandq/sandq/jobs"
)

// costs adds up whose CPU time the batches through Redis took.
type costs struct {
	jobs                                                              int
	wall                                                              time.Duration
	producer, redis, worker, engine, supervisors, zygotes, theirForks time.Duration
}

var (
	// shims are the parents of containers. The baselines' containers are idle meanwhile.
	shims           = []string{"containerd-shim", "sandq-shim"}
	engineProcesses = append([]string{"dockerd", "containerd", "fuse-overlayfs"}, shims...)
)

func (c *costs) record(b *bench, count int, job func(int) jobs.Job) (batchRun, error) {
	before := allProcesses()
	run, err := b.batch(true, count, job)
	after := allProcesses()
	if err != nil {
		return run, err
	}
	isSupervisor := func(pid int) bool { return slices.Contains(shims, after[after[pid].parent].name) }
	c.jobs, c.wall, c.producer = c.jobs+count, c.wall+run.wall, c.producer+run.cpu
	for pid, process := range after {
		used := max(0, process.own-before[pid].own)
		switch {
		case pid == b.redis.Process.Pid:
			c.redis += used
		case pid == b.worker.Process.Pid:
			c.worker += used
		case slices.Contains(engineProcesses, process.name):
			c.engine += used
		case isSupervisor(pid):
			c.supervisors += used
		case isSupervisor(process.parent):
			c.zygotes += used
			c.theirForks += max(0, process.children-before[pid].children)
		}
	}
	return run, nil
}

func (c *costs) print(slots int) {
	total := c.wall * time.Duration(slots)
	fmt.Print("\n| Where a slot's time goes, through Redis | Milliseconds a job |\n|---|---:|\n")
	rest := total
	line := func(name string, spent time.Duration) {
		rest -= spent
		fmt.Printf("| %s | %.2f |\n", name, spent.Seconds()*1000/float64(c.jobs))
	}
	line("Producer", c.producer)
	line("Redis", c.redis)
	line("Worker", c.worker)
	line("The engine: stream and storage driver", c.engine)
	line("Supervisor: files, relay, scrub", c.supervisors)
	line("Zygote: fork and wait", c.zygotes)
	line("The forked child: set-up, compile, run, exit", c.theirForks)
	line("Idle, or other processes", rest)
	line("In all", total)
}
