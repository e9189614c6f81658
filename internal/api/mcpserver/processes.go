package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/internal/api/shell"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// firstWait lets a command that fails at once say so in the call that started it.
const firstWait = time.Second

// background is what a connection remembers of the processes that it left running.
type background struct {
	mu      sync.Mutex
	started int
	// offsets has how much of each one's output the model has been given.
	offsets map[string]int64
}

type processInput struct {
	ID string `json:"id" jsonschema:"What run_shell returned."`
}

type readProcessInput struct {
	processInput
	WaitSeconds limits.Seconds `json:"wait_seconds,omitempty" jsonschema:"First wait this long, or until the process ends."`
}

func (s *session) inside() *inside.Session {
	return s.backend.Inside(service.Caller{}, s.scope.ScopeKey())
}

func (s *session) startProcess(ctx context.Context, in *shellInput) (*mcp.CallToolResult, any, error) {
	if err := in.TimeoutSeconds.Validate(); err != nil {
		return nil, nil, fmt.Errorf("timeout_seconds: %w", err)
	}
	// A job starts the container if need be, and finds out whether it was replaced.
	out, err := s.run(ctx, jobs.Job{Command: []string{"bash", "-c", ":"}})
	if err != nil {
		return nil, nil, err
	} else if out.Status != jobs.Succeeded {
		return out.transcript(), nil, nil
	}
	s.background.mu.Lock()
	s.background.started++
	id := fmt.Sprint("p", s.background.started)
	s.background.mu.Unlock()
	_, err = s.inside().Start(ctx, inside.Command{
		ID: id, Argv: []string{"bash", "-c", shell.Detached(in.Command)}, Env: keptShell.Env(),
		Stdin: in.Stdin != "", MergeOutput: true, Timeout: in.TimeoutSeconds.Duration(),
	})
	if err != nil {
		return nil, nil, fmt.Errorf("it was not started: %w", err)
	}
	feeding, stop := context.WithTimeout(ctx, s.timeout.Duration())
	defer stop()
	if in.Stdin != "" {
		err := cmp.Or(s.inside().Input(feeding, id, []byte(in.Stdin)), s.inside().CloseInput(feeding, id))
		if err != nil && !errors.Is(err, inside.ErrEnded) {
			out.notes = append(out.notes, "Note: it has not been given all of its stdin: "+err.Error())
		}
	}
	words, err := s.newOutput(ctx, id, firstWait)
	if err != nil {
		return nil, nil, err
	}
	return out.reply(text(words)), nil, nil
}

func (s *session) readProcess(
	ctx context.Context, _ *mcp.CallToolRequest, in readProcessInput,
) (*mcp.CallToolResult, any, error) {
	if err := in.WaitSeconds.Validate(); err != nil {
		return nil, nil, fmt.Errorf("wait_seconds: %w", err)
	}
	words, err := s.newOutput(ctx, in.ID, min(in.WaitSeconds, s.timeout).Duration())
	return &mcp.CallToolResult{Content: []mcp.Content{text(words)}}, nil, err
}

func (s *session) stopProcess(
	ctx context.Context, _ *mcp.CallToolRequest, in processInput,
) (*mcp.CallToolResult, any, error) {
	if err := s.inside().Kill(ctx, in.ID); err != nil && !errors.Is(err, inside.ErrEnded) {
		return nil, nil, processProblem(err)
	}
	return s.readProcess(ctx, nil, readProcessInput{in, s.timeout})
}

// newOutput is what the process has written since it was last read, and whether it still runs.
func (s *session) newOutput(ctx context.Context, id string, wait time.Duration) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.alive, cancel)()
	if wait > 0 {
		waiting, stop := context.WithTimeout(ctx, wait)
		_, _ = s.inside().Wait(waiting, id) // the read says what is wrong
		stop()
	}
	s.background.mu.Lock()
	defer s.background.mu.Unlock()
	process, err := s.inside().Process(ctx, id)
	if err != nil {
		return "", processProblem(err)
	}
	kept, offset, skipped := limits.NewOutput(s.maxOutput, true), s.background.offsets[process.ID], false
	for offset < process.OutputBytes {
		page, err := s.inside().Output(ctx, id, offset, 0)
		if err != nil {
			return "", processProblem(err)
		} else if page.Next <= offset {
			break
		}
		for _, chunk := range page.Chunks {
			kept.Write(limits.Stdout, chunk.Data)
		}
		offset, skipped = page.Next, skipped || page.Skipped > 0
	}
	s.background.offsets[process.ID] = offset

	written, _ := kept.Text()
	lines := []string{
		cmp.Or(strings.TrimSuffix(strings.ToValidUTF8(string(written), "\uFFFD"), "\n"), "[no new output]"),
	}
	if skipped || kept.Exceeded() {
		lines = append(lines, tooLong)
	}
	return strings.Join(append(lines, fmt.Sprintf("[Process %s %s.]", process.ID, stateOf(&process))), "\n"), nil
}

func stateOf(process *inside.Process) string {
	switch {
	case process.Running:
		return "is running"
	case process.TimedOut:
		return "timed out"
	case process.OutOfMemory:
		return "ran out of memory"
	case process.OutOfDisk:
		return "was stopped, since the disk is full"
	case process.ExitCode != nil:
		return fmt.Sprintf("ended with exit code %d", *process.ExitCode)
	default:
		return "was killed by " + process.Signal
	}
}

func processProblem(err error) error {
	if errors.Is(err, inside.ErrNoProcess) || errors.Is(err, inside.ErrNoSession) {
		return errors.New("there is no such process: the id is wrong, it ended long ago, or the sandbox was replaced")
	}
	return fmt.Errorf("the sandbox did not answer; try again: %w", err)
}
