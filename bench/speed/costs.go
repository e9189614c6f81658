//go:build linux

package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/jobs"
)

// costs adds up whose CPU time the batches through Redis took.
type costs struct {
	jobs                                                              int
	wall                                                              time.Duration
	producer, redis, worker, docker, supervisors, zygotes, theirForks time.Duration
}

var dockerProcesses = []string{"dockerd", "containerd", "containerd-shim", "fuse-overlayfs"}

func (c *costs) record(b *bench, count int, job func(int) jobs.Job) (batchRun, error) {
	before := allProcesses()
	run, err := b.batch(true, count, job)
	after := allProcesses()
	if err != nil {
		return run, err
	}
	// A container may be on its way out, so a failed inspection is passed over.
	supervisors, err := b.output("sh", "-c", `docker ps -q --filter "label=sandq.instance=$0" | xargs docker inspect --format '{{.State.Pid}}' || true`, b.instance)
	c.jobs, c.wall, c.producer = c.jobs+count, c.wall+run.wall, c.producer+run.cpu
	for pid, process := range after {
		used := max(0, process.own-before[pid].own)
		switch {
		case pid == b.redis.Process.Pid:
			c.redis += used
		case pid == b.worker.Process.Pid:
			c.worker += used
		case slices.Contains(dockerProcesses, process.name):
			c.docker += used
		case slices.Contains(strings.Fields(supervisors), strconv.Itoa(pid)):
			c.supervisors += used
		case slices.Contains(strings.Fields(supervisors), strconv.Itoa(process.parent)):
			c.zygotes += used
			c.theirForks += max(0, process.children-before[pid].children)
		}
	}
	return run, err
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
	line("Docker: stream and storage driver", c.docker)
	line("Supervisor: files, relay, scrub", c.supervisors)
	line("Zygote: fork and wait", c.zygotes)
	line("The forked child: set-up, compile, run, exit", c.theirForks)
	line("Idle, or other processes", rest)
	line("In all", total)
}
