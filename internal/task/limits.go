package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// watch tells the limits that a task asked for from ours. To reach one of its own is part of a verdict. An attempt
// that reached one of ours, and did not get a full reward, might have got one without it.
type watch struct {
	// ours has the parts of each machine's budget that are less than it asked for, or that it left open. The main
	// machine's name is empty.
	ours map[string]limits.Budget
}

// grant returns as much of a machine's budget as the sandbox allows.
func (w *watch) grant(policy *jobs.Policy, name string, asked limits.Budget) limits.Budget {
	most := policy.Budget
	granted := limits.Budget{
		CPU: asked.CPU, Memory: min(asked.Memory, policy.MaxMemory()), PIDs: min(asked.PIDs, most.PIDs),
		Scratch: min(asked.Scratch, most.Scratch), Disk: min(asked.Disk, most.Disk),
	}
	var ours limits.Budget
	if most.CPU > 0 && (asked.CPU == 0 || asked.CPU > most.CPU) {
		granted.CPU, ours.CPU = most.CPU, most.CPU
	}
	granted = granted.Or(most)
	if granted.Memory != asked.Memory {
		ours.Memory = granted.Memory
	}
	if granted.PIDs != asked.PIDs {
		ours.PIDs = granted.PIDs
	}
	ours.Disk = granted.Disk // Harbor's own Docker environment does not enforce storage_mb
	if w.ours == nil {
		w.ours = map[string]limits.Budget{}
	}
	w.ours[name] = ours
	return granted
}

// readCounters prints the kernel's counts of kills for memory, and of refused forks.
const readCounters = `cd /sys/fs/cgroup; for file in memory.events memory/memory.oom_control ` +
	`pids.events pids/pids.events; do while read -r line; do echo "$file $line"; done <$file; done 2>/dev/null`

// counters are the machine's word, which its root could have forged. That can only cost it its own reward.
type counters struct{ kills, refusedForks int64 }

func parseCounters(output string) (c counters) {
	for line := range strings.Lines(output) {
		var file, name string
		var number int64
		_, _ = fmt.Sscan(line, &file, &name, &number)
		switch {
		case name == "oom_kill":
			c.kills = number
		case name == "max" && strings.HasPrefix(file, "pids"):
			c.refusedForks = number
		}
	}
	return c
}

// audit notes the limits of ours that have been reached. It fails if the session is not the one that was started.
func (e *environment) audit(ctx context.Context) error {
	job := e.session
	job.Image, job.Budget = "", limits.Budget{}
	job.Command, job.User, job.Cwd, job.RequireState = []string{"sh", "-c", readCounters}, root, "/", true
	result, err := e.attempt.Backend.Run(ctx, service.Request{Job: job, Discard: true})
	switch {
	case err != nil:
		return err
	case result.StateLost || result.Sandbox.Restored:
		return errors.New("the session lost its processes, as when its worker is drained")
	case !result.Status.IsVerdict():
		return fmt.Errorf("the session could not be examined: %s", result.Error)
	}
	if err := e.auditNetwork(ctx, result.Denials); err != nil {
		return err
	}
	counted := parseCounters(result.Stdout)
	for name := range e.watch.ours {
		if err := e.auditMachine(ctx, name, counted); err != nil {
			return err
		}
	}
	return nil
}

func (e *environment) auditMachine(ctx context.Context, name string, counted counters) error {
	m, _, _, err := e.service(name)
	if err != nil {
		return err
	}
	processes, err := m.Processes(ctx)
	if err != nil {
		return fmt.Errorf("examining the session: %s", err.Error()) // a service that has gone is no fault of the task's
	}
	ours, which := e.watch.ours[name], "the machine"
	if name != "" {
		// Its image need not have a shell.
		ended, _ := m.run(ctx, inside.Command{Argv: []string{"sh", "-c", readCounters}, User: root, Dir: "/"}, nil, nil)
		counted, which = parseCounters(ended.output), "service "+name
	}
	killed := slices.ContainsFunc(processes, func(p inside.Process) bool { return p.OutOfMemory })
	if ours.Memory > 0 && (killed || counted.kills > 0) {
		e.attempt.doubt("%s ran out of memory at the sandbox's %v", which, ours.Memory)
	}
	if ours.PIDs > 0 && counted.refusedForks > 0 {
		e.attempt.doubt("%s reached the sandbox's %d pids", which, ours.PIDs)
	}
	if slices.ContainsFunc(processes, func(p inside.Process) bool { return p.OutOfDisk }) {
		e.attempt.doubt("%s filled its disk of %v", which, ours.Disk)
	}
	return nil
}
