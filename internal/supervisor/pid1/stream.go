//go:build linux

package main

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	incoming, outgoing = 0, 1
	// linger is how long frames wait for others, so that a short step, or several of a series, make one message.
	linger = 50 * time.Millisecond
)

var errHungUp = errors.New("the worker has gone")

// stream is the connection to the worker. Neither direction blocks.
type stream struct {
	received, unsent []byte
	// due is when the unsent frames must leave; zero if there are none.
	due time.Time
	// heard is when something last came.
	heard time.Time
	// marker, if set, is what a new worker sends first. What came before it may end in the middle of a frame.
	marker []byte
	// muted drops all that is sent.
	muted bool
}

// receive reads once, and gives each whole frame to handle.
func (s *stream) receive(handle func(wire.Frame) error) error {
	s.received = slices.Grow(s.received, wire.Chunk)
	n, err := unix.Read(incoming, s.received[len(s.received):cap(s.received)])
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil
	case n <= 0:
		return errHungUp
	}
	rest := s.received[:len(s.received)+n]
	s.heard = time.Now()
	for from := max(0, len(s.received)-len(s.marker)); len(s.marker) > 0; from = 0 {
		_, after, found := bytes.Cut(rest[from:], s.marker)
		if !found {
			break
		}
		rest = after
	}
	for {
		var frame wire.Frame
		if frame, rest, err = wire.Cut(rest); err != nil || frame.Kind == 0 {
			break
		}
		if err := handle(frame); err != nil {
			return err
		}
	}
	if len(rest) == 0 && cap(s.received) > 4*wire.Chunk { // it counts against the jobs' memory
		s.received = nil
	}
	s.received = append(s.received[:0], rest...)
	return err
}

func (s *stream) send(kind wire.Kind, id uint32, payload []byte) {
	if s.muted {
		return
	}
	s.unsent = wire.Append(s.unsent, kind, id, payload)
	if s.due.IsZero() {
		s.due = time.Now().Add(linger)
	}
	if len(s.unsent) > wire.Chunk/2 {
		s.hurry()
	}
}

func (s *stream) mute() { s.muted, s.unsent, s.due = true, nil, never }

// unmute begins with bare bytes, by which the worker finds the first frame.
func (s *stream) unmute(challenge []byte) { s.muted, s.unsent = false, challenge }

// hurry has the unsent frames leave before the loop next sleeps.
func (s *stream) hurry() {
	if len(s.unsent) > 0 {
		s.due = atOnce
	}
}

// full asks steps to add nothing more for now.
func (s *stream) full() bool { return len(s.unsent) >= wire.Chunk }

// flush writes what is due, and reports whether the worker has yet to take some of it.
func (s *stream) flush() (blocked bool, _ error) {
	if s.due.IsZero() || time.Now().Before(s.due) {
		return false, nil
	}
	n, err := unix.Write(outgoing, s.unsent)
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		return false, errHungUp
	}
	if s.unsent = append(s.unsent[:0], s.unsent[max(0, n):]...); len(s.unsent) == 0 {
		s.due = never
	}
	return len(s.unsent) > 0, nil
}
