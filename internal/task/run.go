package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Backend is what a run needs of a [service.Service].
type Backend interface {
	admit.Fleet
	service.Runner
	service.Builds
	service.Leases
	service.Networks
	InsideService(caller service.Caller, scopeKey, service string) *inside.Session
	CloseSession(ctx context.Context, scopeKey string) error
}

// The names of agents.
const (
	// Oracle runs the task's own solution.
	Oracle = "oracle"
	Nop    = "nop"
	// Command runs the caller's.
	Command = "command"
)

// Agent is what works on each task.
type Agent struct {
	Name string
	// Command is a shell's, and Files a folder of this host that it finds at /agent.
	Command, Files string
	Env            map[string]string
	// Seconds is for a task that sets the agent no limit.
	Seconds limits.Seconds
}

// Run is an agent's attempts at some tasks.
type Run struct {
	Backend Backend
	Sandbox string
	Tasks   []*Task
	Agent   Agent
	// Attempts is for each task. Parallel is by default the sandbox's slots.
	Attempts, Parallel int
	// Offline takes every task's network away, on purpose. ForceBuild prefers its Dockerfile to its docker_image.
	Offline, ForceBuild bool
	// LookupEnv gives the caller's variables.
	LookupEnv func(string) (string, bool)

	// Results receives a line for each attempt; the caller closes it. Logs, if set, is a folder for their output.
	Results *batch.Results
	Logs    string
	// Stderr gets the progress bar.
	Stderr  io.Writer
	Noticef func(format string, args ...any)

	policy  jobs.Policy
	mu      sync.Mutex // guards noticed, and Noticef
	noticed map[string]bool
}

type item struct {
	task   *Task
	number int
}

// Run returns when every attempt has its line. A sandbox that cannot run tasks gives a [*jobs.FieldError].
func (r *Run) Run(ctx context.Context) (*Summary, error) {
	began := time.Now()
	r.Sandbox, r.noticed = cmp.Or(r.Sandbox, jobs.DefaultSandbox), map[string]bool{}
	slots, err := r.awaitWorker(ctx)
	if err != nil {
		return nil, err
	}
	if r.policy.Profile != jobs.ProfileMachine {
		return nil, &jobs.FieldError{Field: "sandbox", Reason: fmt.Sprintf(
			"tasks need one with profile: machine, which %q is not; name one with --sandbox", r.Sandbox)}
	}
	var agentFiles string
	if r.Agent.Files != "" {
		if agentFiles, err = digestOf(r.Agent.Files, "."); err != nil {
			return nil, err
		}
	}
	work := batch.Work[item, Result]{
		Unit: "attempts", Parallel: cmp.Or(r.Parallel, slots), Results: r.Results, Stderr: r.Stderr,
		Basis: func(i item) string { return r.basis(i, agentFiles) },
		Do: func(ctx context.Context, i item) (Result, jobs.Status) {
			result := r.attempt(ctx, i.task, i.number)
			return result, result.Outcome.status()
		},
	}
	for _, t := range r.Tasks {
		for number := range r.Attempts {
			work.Items = append(work.Items, item{t, number + 1})
		}
	}
	results, kept, err := work.Run(ctx)
	summary := summarize(results, r.Attempts)
	summary.Kept, summary.Seconds = kept, time.Since(began).Seconds()
	return summary, err
}

// awaitWorker waits as long as a job would, and returns the sandbox's slots.
func (r *Run) awaitWorker(ctx context.Context) (slots int, err error) {
	for began := time.Now(); ; {
		if slots, err = r.Backend.Slots(ctx, r.Sandbox); err == nil {
			r.policy, err = r.Backend.Policy(ctx, r.Sandbox)
		}
		if err != nil || slots > 0 {
			return slots, err
		}
		if time.Since(began) > r.policy.TimeoutSeconds.Duration() {
			return 0, errors.New("no worker came")
		}
		r.noticeOnce("%s", admit.NoWorker(r.Sandbox))
		if !fleet.Sleep(ctx, time.Second) {
			return 0, ctx.Err()
		}
	}
}

// basis is equal in two runs only if an attempt's reward from the first holds for the second.
func (r *Run) basis(i item, agentFiles string) string {
	if i.task.Err != nil {
		return ""
	}
	return fmt.Sprintf("%d %q %s %d %q %q %s %q %t %t %s", resultFormat, i.task.Name, i.task.digest, i.number,
		r.Agent.Name, r.Agent.Command, agentFiles, r.variablesOf(i.task), r.Offline, r.ForceBuild,
		r.policy.VerdictRevision)
}

func (r *Run) noticeOnce(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if notice := fmt.Sprintf(format, args...); !r.noticed[notice] {
		r.noticed[notice] = true
		r.Noticef("%s", notice)
	}
}
