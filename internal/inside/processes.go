package inside

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// Process is one that was started beside the session's jobs. Methods take its ID, or its PID in decimal.
type Process struct {
	ID       string    `json:"id"`
	PID      int       `json:"pid" doc:"Inside the container."`
	Argv     []string  `json:"command" nullable:"false" doc:"Cut short, with three dots, after 2 KiB."`
	Dir      string    `json:"cwd"`
	User     string    `json:"user"`
	Terminal bool      `json:"terminal"`
	Started  time.Time `json:"started"`
	Running  bool      `json:"running"`
	ExitCode *int      `json:"exit_code" doc:"Null while it runs, and if a signal ended it."`
	Signal   string    `json:"signal,omitempty"`
	// These say why it, or the last command of its shell, got SIGKILL, if any does.
	TimedOut    bool  `json:"timed_out"`
	OutOfMemory bool  `json:"out_of_memory"`
	OutOfDisk   bool  `json:"out_of_disk"`
	OutputBytes int64 `json:"output_bytes" doc:"The offset of the end of its output so far."`
}

func processOf(state *wire.ProcessState) Process {
	p := Process{
		ID: state.ID, PID: state.PID, Argv: state.Argv, Dir: state.Dir, User: state.User, Terminal: state.Terminal,
		Started: time.UnixMicro(state.StartedMicroseconds).UTC(), Running: !state.Ended, OutputBytes: state.OutputSize,
	}
	switch {
	case !state.Ended:
	case state.Signal != 0:
		p.Signal, p.TimedOut, p.OutOfMemory = wire.SignalName(state.Signal), state.TimedOut, state.OutOfMemory
		p.OutOfDisk = state.OutOfDisk
	default:
		p.ExitCode, p.OutOfMemory = &state.Code, state.OutOfMemory
	}
	return p
}

// ShellCode is the code that a shell would report for a process that has ended.
func (p *Process) ShellCode() int {
	if p.ExitCode != nil {
		return *p.ExitCode
	}
	number, _ := wire.SignalNumber(p.Signal)
	return 128 + number
}

func described(a *answer, err error) (Process, error) {
	if err != nil {
		return Process{}, err
	}
	return processOf(&a.states[0]), nil
}

// about is a request about one process. An id too long to be any is cut to one that still is none.
func about(id string, op wire.Op, wait time.Duration) wire.Request {
	return wire.Request{Op: op, Process: id[:min(len(id), 256)], Wait: wait}
}

// Start returns once the program has been executed. If it cannot be, the error
// also matches [fs.ErrNotExist] or [fs.ErrPermission], where that is why.
func (s *Session) Start(ctx context.Context, command Command) (Process, error) {
	request, err := command.request()
	if err != nil {
		return Process{}, err
	}
	return described(s.call(ctx, request, nil))
}

// Processes lists those that are running or have lately ended, oldest first.
func (s *Session) Processes(ctx context.Context) ([]Process, error) {
	a, err := s.call(ctx, wire.Request{Op: wire.OpList}, nil)
	if err != nil {
		return nil, err
	}
	all := make([]Process, len(a.states))
	for i := range a.states {
		all[i] = processOf(&a.states[i])
	}
	return all, nil
}

// Process looks one up.
func (s *Session) Process(ctx context.Context, id string) (Process, error) {
	return described(s.call(ctx, about(id, wire.OpAwait, 0), nil))
}

// Wait returns when the process has ended.
func (s *Session) Wait(ctx context.Context, id string) (Process, error) {
	for {
		p, err := described(s.callUntilReached(ctx, about(id, wire.OpAwait, wire.LongestWait)))
		if !p.Running {
			return p, err
		}
	}
}

// Input writes to the process's stdin or terminal. It waits while more than a MiB is unread.
func (s *Session) Input(ctx context.Context, id string, data []byte) error {
	for {
		piece := data[:min(len(data), wire.MaxData)]
		_, err := s.call(ctx, about(id, wire.OpWrite, wire.LongestWait), piece)
		if errors.Is(err, errInputFull) {
			continue
		}
		data = data[len(piece):]
		if err != nil || len(data) == 0 {
			return err
		}
	}
}

// CloseInput closes stdin once what was written has been read. On a terminal it types Control-D.
func (s *Session) CloseInput(ctx context.Context, id string) error {
	request := about(id, wire.OpWrite, wire.LongestWait)
	request.EndInput = true
	for {
		if _, err := s.call(ctx, request, nil); !errors.Is(err, errInputFull) {
			return err
		}
	}
}

// Signal goes to the process's group.
func (s *Session) Signal(ctx context.Context, id, name string) error {
	number, known := wire.SignalNumber(name)
	if !known {
		return invalid("signal", "%.40q is not a signal, such as SIGTERM", name)
	}
	request := about(id, wire.OpSignal, 0)
	request.Signal = number
	_, err := s.call(ctx, request, nil)
	return err
}

// Resize is for a process that has a terminal.
func (s *Session) Resize(ctx context.Context, id string, size Size) error {
	if err := size.validate("rows"); err != nil {
		return err
	}
	request := about(id, wire.OpResize, 0)
	request.Terminal = wire.Size(size)
	_, err := s.call(ctx, request, nil)
	return err
}

// Kill ends the process and all its descendants, even those that have outlived it. Its output can still be read.
func (s *Session) Kill(ctx context.Context, id string) error {
	p, err := described(s.call(ctx, about(id, wire.OpKill, wire.LongestWait), nil))
	if p.Running {
		return fmt.Errorf("%w: the process was killed, but has yet to end", ErrBusy)
	}
	return err
}
