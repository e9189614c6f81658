package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const closeGrace = 15 * time.Second

const (
	containerReplaced = "Note: the sandbox was replaced before this call. Earlier variables, files " +
		"and processes are gone."
	restored = "Note: the sandbox was started again before this call. Its files are kept, but earlier " +
		"variables and processes are gone."
	stateLost = "Note: state was lost. Earlier Python variables and imports are gone, and " +
		"files may be; set them up again."
)

// session runs one connection's jobs, one at a time, in one container.
type session struct {
	backend Service
	// scope is a job with nothing but the session's names.
	scope     jobs.Job
	timeout   limits.Seconds
	maxOutput limits.Bytes

	background background

	// alive ends with the connection.
	alive     context.Context
	interrupt context.CancelFunc

	// turn holds a value during a call, and guards the fields below. A call waits here rather than
	// in the queue, where its timeout would run.
	turn      chan struct{}
	submitted bool
	container string
	// undelivered tells the next call that state was lost, if a cancelled call's notes
	// never reached the model.
	undelivered []string
}

func newSession(
	ctx context.Context, backend Service, sandbox string, timeout limits.Seconds, maxOutput limits.Bytes,
) *session {
	s := &session{
		backend: backend, timeout: timeout, maxOutput: maxOutput, turn: make(chan struct{}, 1),
		scope: jobs.Job{
			Sandbox: sandbox, Scope: jobs.ScopeSession,
			Identity: jobs.Identity{Agent: "mcp", User: "default", Session: uuid.NewString()},
		},
	}
	s.background.offsets = map[string]int64{}
	s.alive, s.interrupt = context.WithCancel(ctx)
	return s
}

// outcome is a job's result, with what the model must know of the session.
type outcome struct {
	jobs.Result
	notes []string
}

// run fills in the job's session and limits. An error means that it did not run.
func (s *session) run(ctx context.Context, job jobs.Job) (*outcome, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.alive, cancel)()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := s.prepare(ctx, &job); err != nil {
		return nil, fmt.Errorf("the sandbox is not available, which its operator must fix: %w", err)
	}
	s.submitted = true
	result, err := admit.Run(ctx, s.backend, job, nil)
	if err != nil {
		return nil, fmt.Errorf("the sandbox did not answer; try again: %w", err)
	}

	audit.NoteResult(ctx, &result)
	out := &outcome{Result: result, notes: s.undelivered}
	if now := result.Sandbox.Container; now != "" {
		if result.Sandbox.Restored {
			out.notes = append(out.notes, restored)
		} else if s.container != "" && now != s.container {
			out.notes = append(out.notes, containerReplaced)
		}
		s.container = now
	}
	if result.StateLost {
		out.notes = append(out.notes, stateLost)
	}
	s.undelivered = nil
	if ctx.Err() != nil && len(out.notes) > 0 {
		s.undelivered = []string{stateLost}
	}
	return out, nil
}

func (s *session) prepare(ctx context.Context, job *jobs.Job) error {
	slots, err := s.backend.Slots(ctx, s.scope.Sandbox)
	if err == nil && slots == 0 {
		err = fmt.Errorf("no worker serves sandbox %q", s.scope.Sandbox)
	}
	if err != nil {
		return err
	}
	policy, err := s.backend.Policy(ctx, s.scope.Sandbox)
	job.Sandbox, job.Scope, job.Identity = s.scope.Sandbox, s.scope.Scope, s.scope.Identity
	job.RunTimeoutSeconds = cmp.Or(job.RunTimeoutSeconds, min(s.timeout, policy.TimeoutSeconds))
	job.MaxOutputBytes = min(cmp.Or(job.MaxOutputBytes, s.maxOutput), policy.MaxOutputBytes)
	job.OnOutputLimit = cmp.Or(job.OnOutputLimit, jobs.OutputTruncate)
	return err
}

// close ends the running call, if any, and removes the container.
func (s *session) close() error {
	s.interrupt()
	ctx, stop := context.WithTimeout(context.WithoutCancel(s.alive), closeGrace)
	defer stop()
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return errors.New("the session's last call did not end")
	}
	if !s.submitted {
		return nil
	}
	return s.backend.CloseScope(ctx, s.scope.ScopeKey())
}
