//go:build linux

package main

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	// maxInput caps the input that is buffered for a process.
	maxInput  = 2 * wire.MaxData
	endOfText = 4 // Control-D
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
	// overwritten before heldUntil; the process blocks instead.
	wanted               int64
	calledAt, followedAt time.Time
	deadline             time.Time
	// dropped is true once the transfer is finished or cancelled.
	dropped bool
	// callers counts the calls about it that await their answers.
	callers int
}

// supervise is the process's task: it serves the streams until the process ends, then records how.
func (p *bgProcess) supervise(t *task) {
	oomKills := p.counters.oomKills()
	for !p.process.ended && !p.stopped && !p.unwanted() {
		if !p.deadline.IsZero() && time.Now().After(p.deadline) {
			p.state.TimedOut = true
			break
		}
		p.serveStreams()
	}
	killed := p.process.alive() || p.stopped
	p.endProgram()
	if killed {
		p.killAndWait()
	}
	p.input = nil
	release(&p.ours[0])
	if !p.transfer {
		open := p.drain(p) // it may wait, and other tasks add to the leftovers meanwhile
		p.leftovers = append(p.leftovers, open...)
	}
	p.state.Ended, p.state.Code, p.state.Signal = true, p.ending.Code, p.ending.Signal
	// A shell reports the kill of its command as an exit code.
	diedOfKill := p.ending.Signal == int(unix.SIGKILL) || p.ending.Code == 128+int(unix.SIGKILL)
	p.state.OutOfMemory = !killed && diedOfKill && p.counters.oomKills() > oomKills
	if p.transfer {
		for !p.unwanted() {
			t.wait(p.calledAt.Add(wire.TransferIdle))
		}
		p.forget(p)
	} else {
		p.forgetOld()
	}
}

func (p *bgProcess) unwanted() bool {
	return p.transfer && (p.dropped || time.Since(p.calledAt) >= wire.TransferIdle)
}

// wake reschedules the process's task, after a call has changed what it is waiting for.
func (p *bgProcess) wake() { p.task.wakeAt = atOnce }

// serveStreams writes pending input, waits once, and stores new output in the history.
func (p *bgProcess) serveStreams() {
	p.feed()
	wakeAt := p.deadline
	if p.transfer {
		wakeAt = p.calledAt.Add(wire.TransferIdle)
	} else if p.room() == 0 {
		wakeAt = earliest(wakeAt, p.heldUntil())
	}
	p.pump(p.task, p, wakeAt)
}

// give queues input behind what is already waiting.
func (p *bgProcess) give(data []byte) {
	if len(p.input) == 0 {
		data = p.write(data)
	}
	p.input = append(p.input, data...)
}

func (p *bgProcess) takesInput() bool { return p.ours[0] != none && !p.inputEnded }

func (p *bgProcess) endInput() {
	if p.state.Terminal { // the terminal stays open, as when Control-D is typed
		p.give([]byte{endOfText})
	} else {
		p.inputEnded = true
	}
}

// heldUntil is when the process stops waiting for its readers.
func (p *bgProcess) heldUntil() time.Time {
	until := p.calledAt.Add(wire.Hold)
	if followed := p.followedAt.Add(wire.FollowerHold); followed.After(until) {
		return followed
	}
	return until
}

// room is how much output the history takes now.
func (p *bgProcess) room() int {
	switch {
	case p.transfer:
		return 0
	case !time.Now().Before(p.heldUntil()):
		return wire.Chunk
	}
	return min(wire.Chunk, p.history.room(p.wanted))
}

func (p *bgProcess) awaitRoom() {
	for p.room() == 0 && !p.stopped {
		p.task.wait(p.heldUntil())
	}
	if p.room() == 0 { // a kill does not wait for a slow reader
		p.calledAt, p.followedAt = never, never
	}
}

func (p *bgProcess) put(kind wire.Kind, data []byte) { p.history.add(kind, data) }
