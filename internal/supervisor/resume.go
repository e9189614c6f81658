package supervisor

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// Takeover is what a worker presents when it brings a supervisor a new stream.
type Takeover = wire.Takeover

// address is the supervisor's socket for new streams. No job can know it in time to take it.
func address(secret string) string { return fmt.Sprintf("@sandq-%.12x", sha256.Sum256([]byte(secret))) }

// StreamCommand is a program whose stdin and stdout become the supervisor's stream; see [Resume].
// It must run in the container's network namespace, where no job can read its descriptors.
func StreamCommand(secret string) []string { return []string{Program, "stream", address(secret)} }

// Done is closed when the stream has ended.
func (c *Conn) Done() <-chan struct{} { return c.broken }

// Keep makes the supervisor outlive its stream. Without one, it exits grace after until, or after it
// lost the stream if that is later.
func (c *Conn) Keep(ctx context.Context, secret string, until time.Time, grace time.Duration) error {
	pending := &call{answered: make(chan struct{})}
	id, registered := c.register(pending)
	if !registered {
		return errors.New("too many calls are waiting")
	}
	keeping := wire.Keeping{Address: address(secret), Secret: secret, For: time.Until(until), Grace: grace}
	go func() { _ = c.write(wire.Append(nil, wire.Keep, id, wire.Encode(&keeping))) }() // if it fails, so does the read
	select {
	case <-pending.answered:
	case <-c.broken:
		return ErrGone
	case <-ctx.Done():
		return ctx.Err()
	}
	var outcome wire.Outcome
	if frame, _, err := wire.Cut(pending.frames); err != nil || wire.Decode(frame.Payload, &outcome) != nil {
		return wire.ErrProtocol
	}
	if outcome.Refusal != wire.NoRefusal {
		return errors.New("the supervisor could not listen for new streams: " + printable(outcome.Detail))
	}
	return nil
}

// Resume takes over a supervisor after [Conn.Keep], on the stream of a [StreamCommand]. The earlier
// stream is dropped and its steps are stopped. Background processes and the cells' interpreters stay.
func Resume(
	ctx context.Context, stdin io.Writer, stdout io.Reader, abort func(), config Config, takeover Takeover,
) (*Conn, error) {
	return connect(ctx, stdin, stdout, abort, config, func(c *Conn, frames *bufio.Reader) error {
		// If the write fails so does the read, and that has collected the process's stderr by then.
		_ = c.write(wire.Append(nil, wire.Resume, wire.Version, wire.Encode(&takeover)))
		return c.awaitRemains(frames)
	})
}

func (c *Conn) awaitRemains(frames io.Reader) error {
	if err := c.awaitReady(frames); err != nil {
		return err
	}
	frame, err := wire.ReadFrame(frames)
	if err != nil {
		return err
	}
	var remains wire.Remains
	if frame.Kind != wire.Resume || wire.Decode(frame.Payload, &remains) != nil {
		return wire.ErrProtocol
	}
	for _, name := range remains.Interpreters {
		c.hasInterpreter[name] = true
	}
	return nil
}
