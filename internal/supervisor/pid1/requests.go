//go:build linux

package main

import (
	"bytes"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// series holds the frames of steps that run in turn. They are taken off the
// stream at once, so that a Stop is not stuck behind them.
type series struct {
	id      uint32
	backlog []byte
}

// handle acts on one frame from the worker.
func (s *supervisor) handle(frame wire.Frame) error {
	if !s.greeted {
		return s.greet(frame)
	}
	if frame.Kind.OfTunnel() {
		s.trimAt = time.Now().Add(idleBeforeTrim)
		return s.tunnels.handle(frame)
	}
	st := s.current
	forStep := st != nil && st.id == frame.ID
	switch frame.Kind {
	case wire.Ping:
		s.stream.unread -= wire.PingBytes
		return nil
	case wire.Keep:
		return s.keep(frame)
	case wire.Call:
		return s.takeCall(frame)
	case wire.CallData:
		return s.takeCallData(frame.Payload)
	case wire.Series:
		if st != nil || s.series != nil {
			return wire.ErrProtocol
		}
		s.series = &series{frame.ID, bytes.Clone(frame.Payload)}
		return nil
	case wire.Prepare:
		if st != nil {
			return wire.ErrProtocol
		}
		return s.prepare(frame)
	case wire.File, wire.Data, wire.Stdin, wire.Run:
		if !forStep || st.running {
			return wire.ErrProtocol
		}
		return st.supply(frame)
	case wire.Stop, wire.Input, wire.InputEnd:
		if frame.Kind == wire.Stop {
			s.dropBacklog(frame.ID)
		}
		if !forStep {
			return nil
		}
		return st.control(frame)
	default:
		return wire.ErrProtocol
	}
}

// dropBacklog makes a step the last of its series.
func (s *supervisor) dropBacklog(id uint32) {
	if s.inSeries(id) {
		s.series.backlog = nil
	}
}

func (s *supervisor) inSeries(id uint32) bool { return s.series != nil && s.series.id == id }

// continueSeries begins the series' next step if its turn has come, or ends the series.
func (s *supervisor) continueSeries() (began bool, err error) {
	id := s.series.id
	if s.current != nil || s.stream.full() {
		return false, nil
	}
	if len(s.series.backlog) == 0 {
		s.series = nil
		s.stream.send(wire.SeriesEnd, id, nil)
		s.stream.flushSoon()
		return false, nil
	}
	for frame := (wire.Frame{}); frame.Kind != wire.Run; {
		frame, s.series.backlog, err = wire.Cut(s.series.backlog)
		if err != nil || frame.ID != id {
			return false, wire.ErrProtocol
		}
		if err := s.handle(frame); err != nil {
			return false, err
		}
	}
	return true, nil
}

// control acts on a frame that is about a step under way.
func (st *step) control(frame wire.Frame) error {
	switch frame.Kind {
	case wire.Stop:
		var stopping wire.Stopping
		if err := wire.Decode(frame.Payload, &stopping); err != nil {
			return err
		}
		st.stopped = true
		st.abandoned = st.abandoned || stopping.Abandon
	case wire.Input:
		if st.inputUnanswered {
			return wire.ErrProtocol
		}
		st.input = bytes.Clone(frame.Payload)
		st.inputUnanswered = true
	default:
		st.inputEnded = true
	}
	return nil
}

// abandon ends a step whose worker has gone.
func (st *step) abandon() {
	st.stopped, st.abandoned = true, true
	if st.running {
		return
	}
	release(&st.theirs[0])
	if st.upload.Origin == wire.Sent {
		release(&st.upload.fd)
	}
	st.current = nil
}
