package supervisor

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	pingsInGrace = 8
	// mostStale caps how much output meant for the previous worker is skipped.
	mostStale = 16 << 20
)

// Resume takes over a supervisor that has a [Config.Grace] from another worker, and stops that
// worker's steps. Background processes, their output and the cells' interpreters are kept.
func Resume(ctx context.Context, stdin io.Writer, stdout io.Reader, abort func(), config Config) (*Conn, error) {
	c, err := connect(ctx, stdin, stdout, abort, config, (*Conn).resume)
	if err != nil {
		return nil, fmt.Errorf("the supervisor did not answer: %w", err)
	}
	return c, nil
}

func (c *Conn) resume(frames *bufio.Reader) error {
	challenge := []byte(rand.Text())
	if err := c.write(wire.Append(c.config.marker(), wire.Resume, wire.Version, challenge)); err != nil {
		return err
	}
	c.keepAlive()
	if err := skipPast(frames, challenge); err != nil {
		return err
	}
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

func skipPast(stream *bufio.Reader, text []byte) error {
	for range mostStale {
		next, err := stream.Peek(len(text))
		if err != nil {
			return err
		}
		if bytes.Equal(next, text) {
			_, err = stream.Discard(len(text))
			return err
		}
		_, _ = stream.Discard(1)
	}
	return wire.ErrProtocol
}

// keepAlive sends heartbeats to a supervisor that has a Grace. Its stdin never closes, so silence
// is how it detects a dead worker.
func (c *Conn) keepAlive() {
	if c.config.Grace <= 0 {
		return
	}
	go func() {
		for ticks := time.Tick(c.config.Grace / pingsInGrace); ; {
			select {
			case <-ticks:
				_ = c.write(wire.Append(nil, wire.Ping, 0, nil)) // a broken stream fails the read too
			case <-c.broken:
				return
			}
		}
	}()
}
