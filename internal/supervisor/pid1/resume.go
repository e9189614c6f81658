//go:build linux

package main

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// resume greets a worker that takes the place of another. The other's steps,
// calls and transfers end first, unheard, since the new one uses the same ids.
func (s *supervisor) resume(frame wire.Frame) error {
	if frame.ID != wire.Version {
		return errors.New("the new worker speaks another version of the protocol")
	}
	s.challenge, s.series, s.arriving = bytes.Clone(frame.Payload), nil, arrival{}
	if s.stream.muted { // the worker before this one did not stay for its answer
		return nil
	}
	s.stream.mute()
	for id, st := range s.steps {
		if st.stopped, st.abandoned = true, true; !st.running {
			release(&st.theirs[0])
			if st.upload.Origin == wire.Sent {
				release(&st.upload.fd)
			}
			delete(s.steps, id)
		}
	}
	for _, p := range s.sides {
		p.dropped = p.dropped || p.transfer
	}
	s.tasks = append(s.tasks, newTask(func(t *task) {
		t.until(func() bool { return len(s.steps)+s.calls == 0 })
		s.stream.unmute(s.challenge)
		s.stream.send(wire.Ready, wire.Version, wire.Encode(&s.abilities))
		s.stream.send(wire.Resume, wire.Version, wire.Encode(&wire.Remains{Interpreters: slices.Collect(maps.Keys(s.interpreters))}))
		s.stream.hurry()
	}))
	return nil
}
