//go:build linux

package main

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	// mostInput caps the input that is buffered for a process.
	mostInput = 2 * wire.MostData
	// transferIdleTimeout is how long a transfer is kept after the last call about it.
	transferIdleTimeout = 2 * time.Minute
)

// bgProcess is a background process that a call has started. It has a step's streams and mark, but
// belongs to no exchange, and so outlives its worker.
type bgProcess struct {
	*step
	state wire.ProcessState
	// transfer is true for the file tool, whose stdout stays in its pipe until a call reads it.
	transfer bool
	history  history
	// wanted is the highest offset that a reader has asked for. Output from there on is not
	// overwritten until wire.Hold after calledAt; the process blocks instead.
	wanted   int64
	calledAt time.Time
	deadline time.Time
	// dropped is true once the transfer is finished or cancelled.
	dropped bool
	// callers counts the calls about it that await their answers.
	callers int
}

// supervise is the process's task: it serves the streams until the process ends, then records how.
func (p *bgProcess) supervise(t *task) {
	oomKills := p.counters.oomKills()
	for !p.process.ended && !p.stopped && !p.unwanted() {
		if p.state.TimedOut = !p.deadline.IsZero() && time.Now().After(p.deadline); p.state.TimedOut {
			break
		}
		p.serveStreams()
	}
	killed := p.process.alive() || p.stopped
	if p.endProgram(); killed {
		p.killAndWait()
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
			t.wait(p.calledAt.Add(transferIdleTimeout))
		}
		p.forget(p)
	} else {
		p.forgetOld()
	}
}

func (p *bgProcess) unwanted() bool {
	return p.transfer && (p.dropped || time.Since(p.calledAt) >= transferIdleTimeout)
}

// wake reschedules the process's task, after a call has changed what it is waiting for.
func (p *bgProcess) wake() { p.task.wakeAt = atOnce }

// serveStreams writes pending input, waits once, and stores new output in the history.
func (p *bgProcess) serveStreams() {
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
		wakeAt = p.calledAt.Add(transferIdleTimeout)
	case p.room() == 0:
		wakeAt = earliest(wakeAt, p.calledAt.Add(wire.Hold))
	case time.Now().Before(p.coalesceUntil):
		wakeAt = earliest(wakeAt, p.coalesceUntil)
	default:
		fds[1], fds[2] = readable(p.ours[1]), readable(p.ours[2])
	}
	events := p.task.wait(wakeAt, fds...)
	if events[0].Revents&unix.POLLHUP != 0 { // a terminal that nobody has open takes no input, and reports no error
		release(&p.ours[0])
	}
	for stream := 1; stream <= 2; stream++ {
		if events[stream].Revents != 0 && p.keep(stream) < smallRead {
			p.coalesceUntil = time.Now().Add(coalesceDelay)
		}
	}
}

// push writes as much as the process has room for, and returns the rest.
func (p *bgProcess) push(data []byte) []byte {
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
func (p *bgProcess) give(data []byte) {
	if len(p.input) == 0 {
		data = p.push(data)
	}
	p.input = append(p.input, data...)
}

func (p *bgProcess) takesInput() bool { return p.ours[0] != none && !p.inputEnded }

func (p *bgProcess) endInput() {
	if p.onTerminal() { // the terminal stays open, as when Control-D is typed
		p.give([]byte{endOfText})
	} else {
		p.inputEnded = true
	}
}

// room is how much output may be read now.
func (p *bgProcess) room() int {
	if time.Since(p.calledAt) >= wire.Hold {
		return wire.Chunk
	}
	return min(wire.Chunk, p.history.room(p.wanted))
}

// keep moves one read from an output stream into the history, and returns its size.
func (p *bgProcess) keep(stream int) int {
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

// keepRest stores the output that an ended process left in its pipes. What its descendants write
// later is discarded.
func (p *bgProcess) keepRest() {
	for stream := 1; stream <= 2; stream++ {
		for total, n := 0, 1; n > 0 && total < largestPipe && p.ours[stream] != none; total += n {
			for p.room() == 0 && !p.stopped {
				p.task.wait(p.calledAt.Add(wire.Hold))
			}
			if p.room() == 0 { // a kill does not wait for a slow reader
				p.calledAt = never
			}
			n = p.keep(stream)
		}
		if p.ours[stream] != none {
			p.drains, p.ours[stream] = append(p.drains, p.ours[stream]), none
		}
	}
}
