// Package inside reaches the processes and files of a session, beside its jobs.
//
// The container's supervisor holds all the state, and each call to it stands
// alone and is bounded. So any server can serve any session, a worker only
// passes calls on, and a transfer of any size takes the same memory.
package inside

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
)

// Errors that callers tell apart with [errors.Is], besides [fs.ErrNotExist],
// [fs.ErrPermission] and [fs.ErrExist]. Bad input gives a [*jobs.FieldError].
var (
	ErrNoSession = errors.New(
		"the session has no container: it is new, or was closed, evicted, idle for too long or lost with its worker")
	ErrNoProcess = errors.New("the session has no such process")
	ErrEnded     = errors.New("the process has ended, or its stdin is closed")
	ErrTaken     = errors.New("a running process has that id")
	ErrBusy      = errors.New("the session is busy")
	// ErrUnreachable leaves it open whether the call was carried out.
	ErrUnreachable = errors.New("the session's worker or container did not answer")

	ErrIsFolder  = errors.New("it is a folder")
	ErrNotFolder = errors.New("it is not a folder")
	ErrNotEmpty  = errors.New("the folder is not empty")
	ErrNoSpace   = errors.New("the session has no space left")
	ErrTooLarge  = errors.New("it is too large")
)

// pause comes between the attempts of a call that is safe to repeat.
const pause = 50 * time.Millisecond

// Channel takes one call to a session's supervisor, and returns the frames of
// its answer. It fails with [ErrNoSession] or [ErrUnreachable], and does not keep the input.
type Channel func(ctx context.Context, request wire.Request, input []byte) ([]byte, error)

// Session is safe for concurrent use. It never starts the session's container.
type Session struct{ channel Channel }

// Over returns the session at the end of a channel. It makes no call.
func Over(channel Channel) *Session { return &Session{channel} }

// answer is untrusted: root in a machine can influence what the supervisor says.
type answer struct {
	wire.Outcome
	states []wire.ProcessState
	output []wire.Frame
}

// errInputFull asks for the same call again.
var errInputFull = errors.New("the process has no room for more input")

// call fails if the supervisor refuses. Otherwise a call about one process has its state.
func (s *Session) call(ctx context.Context, request wire.Request, input []byte) (*answer, error) {
	frames, err := s.channel(ctx, request, input)
	if err != nil {
		return nil, err
	}
	a, err := parseAnswer(frames)
	if err != nil {
		return nil, err
	}
	switch a.Refusal {
	case wire.NoRefusal:
		if request.Op != wire.OpList && len(a.states) != 1 {
			return nil, errGarbled
		}
		return a, nil
	case wire.NoProcess:
		return nil, ErrNoProcess
	case wire.Ended:
		return nil, ErrEnded
	case wire.Taken:
		return nil, ErrTaken
	case wire.InputFull:
		return nil, errInputFull
	case wire.NoSpace:
		return nil, fmt.Errorf("%w: %s", ErrNoSpace, quote(a.Detail))
	case wire.Busy:
		return nil, fmt.Errorf("%w: %s", ErrBusy, quote(a.Detail))
	default:
		field := &jobs.FieldError{Field: quote(a.Field), Reason: quote(a.Detail)}
		return nil, &failure{field.Error(), []error{field, kindOf(a.Errno)}}
	}
}

// callUntilReached repeats a call that changes nothing for as long as the session is out of reach,
// as while its worker restarts.
func (s *Session) callUntilReached(ctx context.Context, request wire.Request) (*answer, error) {
	for {
		a, err := s.call(ctx, request, nil)
		if !errors.Is(err, ErrUnreachable) {
			return a, err
		}
		if err := sleep(ctx); err != nil {
			return nil, err
		}
	}
}

func sleep(ctx context.Context) error {
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

var errGarbled = errors.New("the container's answer made no sense")

func parseAnswer(frames []byte) (*answer, error) {
	for a := new(answer); ; {
		frame, rest, err := wire.Cut(frames)
		frames = rest
		switch frame.Kind {
		case wire.Stdout, wire.Stderr:
			a.output = append(a.output, frame)
		case wire.State:
			a.states = append(a.states, wire.ProcessState{})
			err = wire.Decode(frame.Payload, &a.states[len(a.states)-1])
		case wire.Answer:
			err = wire.Decode(frame.Payload, &a.Outcome)
			if err == nil {
				return a, nil
			}
		default:
			err = wire.ErrProtocol
		}
		if err != nil {
			return nil, errGarbled
		}
	}
}

// quote makes untrusted text safe for an error message.
func quote(said string) string { return text.Printable(fmt.Sprintf("%.500s", said)) }

// failure is an error with the container's message. It matches each of its kinds that is not nil.
type failure struct {
	text  string
	kinds []error
}

func (f *failure) Error() string { return f.text }

func (f *failure) Unwrap() (kinds []error) {
	for _, kind := range f.kinds {
		if kind != nil {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// kindOf takes Linux's numbers, which a macOS host does not share.
func kindOf(errno int) error {
	const eperm, enoent, enomem, eacces, eexist, enotdir = 1, 2, 12, 13, 17, 20
	const eisdir, efbig, enospc, erofs, enotempty, edquot = 21, 27, 28, 30, 39, 122
	return map[int]error{
		eperm: fs.ErrPermission, eacces: fs.ErrPermission, erofs: fs.ErrPermission,
		enoent: fs.ErrNotExist, eexist: fs.ErrExist,
		enotdir: ErrNotFolder, eisdir: ErrIsFolder, enotempty: ErrNotEmpty, efbig: ErrTooLarge,
		enospc: ErrNoSpace, edquot: ErrNoSpace, enomem: ErrNoSpace,
	}[errno]
}

func invalid(field, format string, args ...any) error {
	return &jobs.FieldError{Field: field, Reason: fmt.Sprintf(format, args...)}
}
