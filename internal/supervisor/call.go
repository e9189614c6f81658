package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/limits"
)

// answerSlack is added to a call's own wait to give its timeout, to allow for an overloaded host.
const answerSlack = 30 * time.Second

// ErrGone means that a call's container has ended, or its stream has.
var ErrGone = errors.New("the container has gone")

// callBuffers are reused, so that an upload makes little garbage.
var callBuffers = sync.Pool{New: func() any { return new([]byte) }}

// call buffers the frames of an answer, so that a slow caller never blocks the stream.
type call struct {
	frames   []byte
	answered chan struct{}
}

// Call sends a request and its input to the supervisor, concurrently with any step, and returns the
// frames of the answer. Their size is bounded, but their content is untrusted.
func (c *Conn) Call(ctx context.Context, request wire.Request, input []byte) ([]byte, error) {
	request.Size = int64(len(input))
	payload := wire.Encode(&request)
	if len(payload) > wire.LargestSpec || len(input) > wire.MaxData {
		return nil, errors.New("the call is too large")
	}
	pending := &call{answered: make(chan struct{})}
	id, registered := c.register(pending)
	if !registered {
		busy := wire.Outcome{Refusal: wire.Busy, Detail: "too many calls are waiting"}
		return wire.Append(nil, wire.Answer, 0, wire.Encode(&busy)), nil
	}
	buffer := callBuffers.Get().(*[]byte)
	size := len(payload) + len(input) + wire.HeaderSize*(2+len(input)/wire.Chunk)
	frames := wire.Append(slices.Grow((*buffer)[:0], size), wire.Call, id, payload)
	for chunk := range slices.Chunk(input, wire.Chunk) {
		frames = wire.Append(frames, wire.CallData, id, chunk)
	}
	go func() {
		_ = c.write(frames) // it may block; if it fails, so does the read
		*buffer = frames
		callBuffers.Put(buffer)
	}()
	select {
	case <-pending.answered:
		return pending.frames, nil
	case <-c.broken:
		return nil, ErrGone
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(min(request.Wait, wire.LongestWait) + answerSlack):
		return nil, errors.New("the container does not answer")
	}
}

// register gives a call its id, unless too many are pending. The id stays taken until the answer
// comes, even if the caller has given up.
func (c *Conn) register(pending *call) (id uint32, registered bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.calls) == wire.MaxCalls {
		return 0, false
	}
	id = c.nextID()
	c.calls[id] = pending
	return id, true
}

func (c *Conn) takeAnswer(frame wire.Frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	pending := c.calls[frame.ID]
	if pending == nil || len(pending.frames)+len(frame.Payload) > wire.LargestAnswer {
		return wire.ErrProtocol
	}
	if len(pending.frames) == 0 && len(frame.Payload) == wire.Chunk { // more is likely to follow
		pending.frames = make([]byte, 0, wire.MaxOutput+wire.Chunk/8)
	}
	pending.frames = wire.Append(pending.frames, frame.Kind, 0, frame.Payload)
	if frame.Kind == wire.Answer {
		delete(c.calls, frame.ID)
		close(pending.answered)
	}
	return nil
}

// Usage is a container's own report of what it uses.
type Usage struct {
	// Memory excludes the page cache. It is zero if the container cannot read it.
	Memory, Cache limits.Bytes
	// DiskUsed is of the whole file system that holds the container's root.
	DiskUsed limits.Bytes
	// Written grows as a machine's programs write to disks. Scratch is what any other container has in /tmp.
	Written, Scratch limits.Bytes
	CPU              time.Duration
}

// Usage asks the supervisor for the container's usage, concurrently with any step.
func (c *Conn) Usage(ctx context.Context) (Usage, error) {
	outcome, err := c.ask(ctx, wire.Request{Op: wire.OpMeasure})
	return Usage{
		Memory: limits.Bytes(outcome.MemoryBytes), Cache: limits.Bytes(outcome.CacheBytes), CPU: outcome.CPU,
		DiskUsed: limits.Bytes(outcome.DiskBytes), Written: limits.Bytes(outcome.WrittenBytes),
		Scratch: limits.Bytes(outcome.ScratchBytes),
	}, err
}

// StopWriters is [wire.OpStopWriters].
func (c *Conn) StopWriters(ctx context.Context, least limits.Bytes) error {
	_, err := c.ask(ctx, wire.Request{Op: wire.OpStopWriters, Offset: int64(least)})
	return err
}

// Slack is [wire.OpMeasureSlack].
func (c *Conn) Slack(ctx context.Context) (limits.Bytes, error) {
	const largest = 1 << 50 // so that no sum with it overflows
	outcome, err := c.ask(ctx, wire.Request{Op: wire.OpMeasureSlack, Wait: wire.LongestWait})
	return limits.Bytes(min(outcome.DiskBytes, largest)), err
}

func (c *Conn) ask(ctx context.Context, request wire.Request) (wire.Outcome, error) {
	frames, err := c.Call(ctx, request, nil)
	if err != nil {
		return wire.Outcome{}, err
	}
	outcome := OutcomeOf(frames)
	if outcome.Refusal != wire.NoRefusal {
		return wire.Outcome{}, fmt.Errorf("the container refused a call: %s", printable(outcome.Detail))
	}
	return outcome, nil
}

// OutcomeOf reads the end of a call's answer. One that makes no sense is a refusal.
func OutcomeOf(frames []byte) (outcome wire.Outcome) {
	for {
		frame, rest, err := wire.Cut(frames)
		if err == nil && frame.Kind == wire.Answer && wire.Decode(frame.Payload, &outcome) == nil {
			return outcome
		} else if err != nil || len(rest) == 0 || frame.Kind == 0 {
			return wire.Outcome{Refusal: wire.Invalid, Detail: wire.ErrProtocol.Error()}
		}
		frames = rest
	}
}
