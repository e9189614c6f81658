//go:build linux

package main

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	// mostInput bounds what waits for a process to read it.
	mostInput = 2 * wire.MostData
	// longestNeglect is how long a transfer outlasts the last call about it.
	longestNeglect = 2 * time.Minute
)

// side is a process that a call has started beside the steps. It has a step's
// streams and mark, but belongs to no exchange, and so outlives its worker.
type side struct {
	*step
	state wire.ProcessState
	// transfer says that it is the file tool, whose stdout waits in its pipe for a call to take it.
	transfer bool
	history  history
	// wanted is the furthest offset that has been asked for, from which nothing is lost for a while after calledAt.
	wanted   int64
	calledAt time.Time
	deadline time.Time
	// dropped says that nobody will ask about the transfer again.
	dropped bool
	// callers counts the calls about it that await their answers.
	callers int
}

// live is the process's task.
func (p *side) live(t *task) {
	oomKills := p.counters.oomKills()
	for !p.process.ended && !p.stopped && !p.unwanted() {
		if p.state.TimedOut = !p.deadline.IsZero() && time.Now().After(p.deadline); p.state.TimedOut {
			break
		}
		p.serveStreams()
	}
	killed := p.process.alive() || p.stopped
	if p.endProgram(); killed {
		p.sweep()
	}
	p.input = nil
	release(&p.ours[0])
	if !p.transfer {
		p.keepRest()
	}
	p.state.Ended, p.state.Code, p.state.Signal = true, p.ending.Code, p.ending.Signal
	p.state.OutOfMemory = !killed && p.ending.Signal == int(unix.SIGKILL) && p.counters.oomKills() > oomKills
	if p.transfer {
		for !p.unwanted() {
			t.wait(p.calledAt.Add(longestNeglect))
		}
		p.forget(p)
	} else {
		p.forgetOld()
	}
}

func (p *side) unwanted() bool {
	return p.transfer && (p.dropped || time.Since(p.calledAt) >= longestNeglect)
}

// nudge has the process's task run again, after a call's task has changed what it waits for.
func (p *side) nudge() { p.task.wakeAt = atOnce }

// serveStreams passes on input, waits once, and keeps the output that has come.
func (p *side) serveStreams() {
	p.input = p.push(p.input)
	if p.inputEnded && len(p.input) == 0 {
		release(&p.ours[0])
	}
	fds, wakeAt := []unix.PollFd{writable(none), readable(none), readable(none)}, p.deadline
	if len(p.input) > 0 {
		fds[0] = writable(p.ours[0])
	}
	switch {
	case p.transfer:
		wakeAt = p.calledAt.Add(longestNeglect)
	case p.room() == 0:
		wakeAt = earliest(wakeAt, p.calledAt.Add(wire.Hold))
	case time.Now().Before(p.restUntil):
		wakeAt = earliest(wakeAt, p.restUntil)
	default:
		fds[1], fds[2] = readable(p.ours[1]), readable(p.ours[2])
	}
	events := p.task.wait(wakeAt, fds...)
	if events[0].Revents&unix.POLLHUP != 0 { // a terminal that nobody has open takes no input, and reports no error
		release(&p.ours[0])
	}
	for stream := 1; stream <= 2; stream++ {
		if events[stream].Revents != 0 && p.keep(stream) < smallRead {
			p.restUntil = time.Now().Add(gathering)
		}
	}
}

// push writes as much as the process has room for, and returns the rest.
func (p *side) push(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	n, err := unix.Write(p.ours[0], data)
	if err != nil && !errors.Is(err, unix.EAGAIN) { // nobody will read it
		release(&p.ours[0])
		return nil
	}
	return data[max(0, n):]
}

// give queues input behind what is already waiting.
func (p *side) give(data []byte) {
	if len(p.input) == 0 {
		data = p.push(data)
	}
	p.input = append(p.input, data...)
}

func (p *side) takesInput() bool { return p.ours[0] != none && !p.inputEnded }

func (p *side) endInput() {
	if p.onTerminal() { // which stays open, as after a key press
		p.give([]byte{endOfText})
	} else {
		p.inputEnded = true
	}
}

// room is how much output may be read now.
func (p *side) room() int {
	if time.Since(p.calledAt) >= wire.Hold {
		return wire.Chunk
	}
	return min(wire.Chunk, p.history.room(p.wanted))
}

// keep moves one read from an output stream into the history, and returns its size.
func (p *side) keep(stream int) int {
	room := p.room()
	if room == 0 {
		return 0
	}
	n, err := unix.Read(p.ours[stream], scratch[:room])
	if n <= 0 {
		if !errors.Is(err, unix.EAGAIN) {
			release(&p.ours[stream])
		}
		return 0
	}
	p.history.add(outputKinds[stream], scratch[:n])
	return n
}

// keepRest keeps what an ended process has left in its streams. What its descendants write later is drained.
func (p *side) keepRest() {
	for stream := 1; stream <= 2; stream++ {
		for total, n := 0, 1; n > 0 && total < largestPipe && p.ours[stream] != none; total += n {
			for p.room() == 0 && !p.stopped {
				p.task.wait(p.calledAt.Add(wire.Hold))
			}
			if p.room() == 0 { // whoever has killed it does not wait for a slow reader
				p.calledAt = never
			}
			n = p.keep(stream)
		}
		if p.ours[stream] != none {
			p.drains, p.ours[stream] = append(p.drains, p.ours[stream]), none
		}
	}
}
