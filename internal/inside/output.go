package inside

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// The streams of a [Chunk]. A terminal's output is all Stdout.
const (
	Stdout = "stdout"
	Stderr = "stderr"
)

// Chunk is output of one stream. One offset counts the bytes of both.
type Chunk struct {
	Stream string
	Offset int64
	Data   []byte
}

// Output is a page of a process's output.
type Output struct {
	Chunks []Chunk
	// Next is the offset to ask for next. Skipped counts the bytes before the chunks that were no longer kept.
	Next, Skipped int64
	// Done says that the process has ended, and that Next is the end of its output.
	Done    bool
	Process Process
}

// Output reads from an offset, waiting up to wait for the first byte or the end of the process.
func (s *Session) Output(ctx context.Context, id string, offset int64, wait time.Duration) (Output, error) {
	if offset < 0 {
		return Output{}, invalid("offset", "must not be negative")
	}
	for deadline := time.Now().Add(wait); ; {
		request := about(id, wire.OpRead, time.Until(deadline))
		request.Offset = offset
		a, err := s.call(ctx, request, nil)
		if err != nil {
			return Output{}, err
		}
		if page := a.page(offset); page.Done || page.Next > offset || request.Wait <= wire.LongestWait {
			return page, nil
		}
	}
}

func (a *answer) page(offset int64) Output {
	page := Output{Next: max(offset, a.Offset), Done: a.Done, Process: processOf(&a.states[0])}
	page.Skipped = page.Next - offset
	for _, frame := range a.output {
		stream := Stdout
		if frame.Kind == wire.Stderr {
			stream = Stderr
		}
		if n := len(page.Chunks); n == 0 || page.Chunks[n-1].Stream != stream {
			page.Chunks = append(page.Chunks, Chunk{Stream: stream, Offset: page.Next})
		}
		last := &page.Chunks[len(page.Chunks)-1]
		last.Data, page.Next = append(last.Data, frame.Payload...), page.Next+int64(len(frame.Payload))
	}
	return page
}

// Follow passes on the output from an offset, and returns when the process has
// ended. The process waits for a slow handler, unless it has a faster follower too.
// Output that was dropped shows as a jump in the offsets.
func (s *Session) Follow(ctx context.Context, id string, offset int64, handle func(Chunk) error) (Process, error) {
	if offset < 0 {
		return Process{}, invalid("offset", "must not be negative")
	}
	process, err := s.follow(ctx, id, offset, handle)
	if err != nil && !errors.Is(err, ErrNoSession) {
		// The process need wait no longer. If this call is lost, it waits out its hold.
		ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), longestDrop)
		defer stop()
		_, _ = s.call(ctx, about(id, wire.OpHold, 0), nil)
	}
	return process, err
}

func following(id string, op wire.Op) wire.Request {
	request := about(id, op, wire.LongestWait)
	request.Follows = true
	return request
}

func (s *Session) follow(ctx context.Context, id string, offset int64, handle func(Chunk) error) (Process, error) {
	for request := following(id, wire.OpRead); ; {
		request.Offset = offset
		a, err := s.callUntilReached(ctx, request)
		if err != nil {
			return Process{}, err
		}
		page := a.page(offset)
		if err := s.deliver(ctx, id, page.Chunks, handle); err != nil || page.Done {
			return page.Process, err
		}
		offset = page.Next
	}
}

// deliver keeps the process waiting for as long as the handler takes.
func (s *Session) deliver(ctx context.Context, id string, chunks []Chunk, handle func(Chunk) error) error {
	var holding sync.WaitGroup
	defer holding.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	holding.Go(func() {
		for ticks := time.Tick(wire.Hold / 5); ; {
			select {
			case <-ticks:
				_, _ = s.call(ctx, following(id, wire.OpHold), nil) // the next read meets any failure
			case <-ctx.Done():
				return
			}
		}
	})
	for _, chunk := range chunks {
		if err := handle(chunk); err != nil {
			return err
		}
	}
	return nil
}
