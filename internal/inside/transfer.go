package inside

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	// longestTurn is how long a file call waits for its turn behind the session's others.
	longestTurn = time.Minute
	// longestDrop bounds the attempt to end a tool early. The supervisor ends a neglected one by itself.
	longestDrop = 2 * time.Second
)

// transfer is one run of the container's file tool. Reading it gives the tool's
// output, and then its failure. One call is on its way while the last one's data is used.
type transfer struct {
	session *Session
	ctx     context.Context
	cancel  context.CancelFunc
	// request is that of the next call; only the first has the tool's arguments.
	request wire.Request
	// pending gives the result of the call that is on its way, if one is.
	pending chan result
	output  []wire.Frame
	// end is why there is no more output. finished says that the tool has gone.
	end      error
	finished bool
}

type result struct {
	answer *answer
	err    error
}

// run starts the tool, and gives it all of input, which may be nil. The caller closes the transfer.
func (f Files) run(ctx context.Context, action, name, argument string, input io.Reader) (*transfer, error) {
	if err := f.check(name); err != nil {
		return nil, err
	}
	t := &transfer{session: f.session, request: wire.Request{
		Op: wire.OpTransfer, Process: rand.Text(), Argv: []string{action, name, argument},
		User: f.user, Privileged: f.privileged, OpenInput: input != nil, Wait: wire.LongestWait,
	}}
	t.ctx, t.cancel = context.WithCancel(ctx)
	var filling, sending bytes.Buffer
	for more := input != nil; more; filling, sending = sending, filling {
		filling.Reset()
		n, err := filling.ReadFrom(io.LimitReader(input, wire.MaxData))
		if err != nil {
			_ = t.Close()
			return nil, err
		}
		t.await()
		if t.end != nil {
			break
		}
		more = n == wire.MaxData
		t.request.EndInput = !more
		t.send(filling.Bytes())
	}
	return t, nil
}

func (t *transfer) send(input []byte) {
	request, pending := t.request, make(chan result, 1)
	t.request.Argv, t.pending = nil, pending
	go func() {
		for deadline := time.Now().Add(longestTurn); ; {
			a, err := t.session.call(t.ctx, request, input)
			mayWait := errors.Is(err, ErrBusy) && time.Now().Before(deadline)
			if errors.Is(err, errInputFull) || (mayWait && sleep(t.ctx) == nil) {
				continue
			}
			pending <- result{a, err}
			return
		}
	}()
}

// await takes the result of the call that is on its way, if one is.
func (t *transfer) await() {
	if t.pending == nil {
		return
	}
	r := <-t.pending
	t.pending = nil
	switch {
	case errors.Is(r.err, ErrNoProcess):
		t.end = fmt.Errorf("%w: the transfer stalled for too long, or its worker was replaced", ErrUnreachable)
		t.finished = true
	case r.err != nil:
		t.end, t.finished = r.err, errors.Is(r.err, ErrNoSession) || errors.Is(r.err, ErrUnreachable)
	case r.answer.Done:
		t.output, t.end, t.finished = r.answer.output, toolsEnd(&r.answer.states[0], r.answer.Detail), true
	default:
		t.output = r.answer.output
	}
}

// toolsEnd is [io.EOF] if the tool did its work.
func toolsEnd(state *wire.ProcessState, said string) error {
	said = quote(said)
	switch {
	case state.OutOfMemory:
		return fmt.Errorf("%w: its memory is full", ErrNoSpace)
	case state.OutOfDisk:
		return fmt.Errorf("%w: it has used up its budget.disk_bytes", ErrNoSpace)
	case state.Signal != 0:
		return fmt.Errorf("%w: something in the session ended the call with %s",
			ErrUnreachable, wire.SignalName(state.Signal))
	case state.Code == 0:
		return io.EOF
	case state.Code < wire.ToolFailed: // Go's runtime could not make a thread
		said, _, _ = strings.Cut(said, "\n")
		return fmt.Errorf("%w: its processes have used up the budget (%s)", ErrBusy, said)
	}
	if kind := kindOf(state.Code - wire.ToolFailed); kind != nil {
		return &failure{said, []error{kind}}
	}
	return invalid("path", "%s", said)
}

func (t *transfer) Read(buffer []byte) (int, error) {
	for len(t.output) == 0 {
		if t.end != nil {
			return 0, t.end
		}
		if t.pending == nil {
			t.send(nil)
		}
		t.await()
		if t.end == nil {
			t.send(nil)
		}
	}
	first := &t.output[0].Payload
	n := copy(buffer, *first)
	*first = (*first)[n:]
	if len(*first) == 0 {
		t.output = t.output[1:]
	}
	return n, nil
}

// Close ends a tool that has not finished.
func (t *transfer) Close() error {
	t.cancel()
	t.await()
	// A tool that has all its input is left to finish, so that it leaves no half of a file.
	if !t.finished && t.request.Argv == nil && !t.request.EndInput {
		ctx, stop := context.WithTimeout(context.WithoutCancel(t.ctx), longestDrop)
		defer stop()
		_, _ = t.session.call(ctx, wire.Request{Op: wire.OpTransfer, Process: t.request.Process, Signal: 9}, nil)
	}
	t.finished = true
	if t.end == nil {
		t.end = io.ErrClosedPipe
	}
	return nil
}

// exactly is a reader of so many bytes, which fails if its source ends before them.
type exactly struct {
	source io.Reader
	left   int64
}

func (e *exactly) Read(buffer []byte) (int, error) {
	if e.left == 0 {
		return 0, io.EOF
	}
	n, err := e.source.Read(buffer[:min(int64(len(buffer)), e.left)])
	e.left -= int64(n)
	if errors.Is(err, io.EOF) && e.left > 0 {
		err = errGarbled
	}
	return n, err
}

// atMost is a reader that fails with [ErrTooLarge] once its source has more than so many bytes.
type atMost struct {
	source io.Reader
	left   int64
}

func (a *atMost) Read(buffer []byte) (int, error) {
	n, err := a.source.Read(buffer)
	a.left -= int64(n)
	if a.left < 0 {
		return 0, errTooLarge
	}
	return n, err
}

type readCloser struct {
	io.Reader
	io.Closer
}
