//go:build linux

package main

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// largestRead keeps one process's output from delaying the rest of the stream for long.
const largestRead = 256 << 10

// call is one request about background processes or files, from its Call frame to its Answer.
type call struct {
	*supervisor
	id      uint32
	request wire.Request
	outcome wire.Outcome
	// subject is the process that it is about, if there is one.
	subject  *bgProcess
	task     *task
	deadline time.Time
}

// arrival is a call whose input has not all arrived.
type arrival struct {
	call    *call
	missing int64
}

func (s *supervisor) takeCall(frame wire.Frame) error {
	c := &call{supervisor: s, id: frame.ID}
	request := &c.request
	if wire.Decode(frame.Payload, request) != nil || request.Size > wire.MaxData ||
		s.calls == wire.MaxCalls || s.arriving.missing > 0 {
		return wire.ErrProtocol
	}
	if request.Op == wire.OpMeasure { // answered without a task, so that polling does not count as activity
		usage := s.usage()
		s.stream.send(wire.Answer, c.id, wire.Encode(&usage))
		s.stream.flushSoon()
		return nil
	}
	c.deadline = time.Now().Add(min(request.Wait, wire.LongestWait))
	switch transfer := request.Op == wire.OpTransfer; {
	case len(request.Argv) > 0 && (transfer || request.Op == wire.OpStart):
		c.subject, c.outcome = s.startBackground(request)
	case request.Op != wire.OpList && request.Op < wire.OpPorts:
		c.subject = s.findBackground(request.Process, transfer)
		if c.subject == nil {
			c.outcome.Refusal = wire.NoProcess
		}
	}
	if p := c.subject; p != nil && (request.Size > 0 || request.Op == wire.OpWrite) {
		if !p.takesInput() && !p.transfer && (request.Size > 0 || p.state.Ended) {
			c.outcome.Refusal = wire.Ended
		} else if !c.inputFits() {
			c.outcome.Refusal = wire.InputFull
		}
	}
	s.arriving = arrival{c, request.Size}
	return s.takeCallData(nil)
}

// takeCallData forwards input to the process, and starts the call's task once all of it has arrived.
func (s *supervisor) takeCallData(data []byte) error {
	c := s.arriving.call
	s.arriving.missing -= int64(len(data))
	if c == nil || s.arriving.missing < 0 {
		return wire.ErrProtocol
	}
	if p := c.subject; p != nil && c.outcome.Refusal == wire.NoRefusal && p.takesInput() {
		p.give(data)
		if s.arriving.missing == 0 && c.request.EndInput {
			p.endInput()
		}
	}
	if s.arriving.missing == 0 {
		s.arriving, s.calls = arrival{}, s.calls+1
		s.tasks = append(s.tasks, newTask(c.run))
	}
	return nil
}

// inputFits reports whether the process has room for as much input as this call has.
func (c *call) inputFits() bool { return int64(len(c.subject.input))+c.request.Size <= maxInput }

// until waits for done. It reports false if the call times out, or the worker has disconnected.
func (c *call) until(done func() bool, fds ...unix.PollFd) bool {
	for !done() {
		if c.stream.muted || !time.Now().Before(c.deadline) {
			return false
		}
		c.task.wait(c.deadline, fds...)
	}
	return true
}

func (c *call) awaitRoom() { c.task.until(func() bool { return !c.stream.full() }) }

// run is the call's task.
func (c *call) run(t *task) {
	c.task = t
	if p := c.subject; p != nil {
		p.callers++
		c.act(p)
		c.describe(p)
		p.callers--
	} else {
		c.actOnContainer()
	}
	c.stream.send(wire.Answer, c.id, wire.Encode(&c.outcome))
	c.stream.flushSoon()
	c.calls--
}

func (c *call) actOnContainer() {
	c.awaitRoom()
	switch c.request.Op {
	case wire.OpPorts:
		c.stream.send(wire.Ports, c.id, listeningPorts())
	case wire.OpStopWriters:
		c.stopWriters()
	case wire.OpMeasureSlack:
		root, _ := openFolder(unix.AT_FDCWD, "/")
		defer release(&root)
		c.outcome.DiskBytes = c.slack(root, 0)
	case wire.OpList:
		for _, p := range c.background {
			if !p.transfer {
				c.describe(p)
			}
		}
	}
}

func (c *call) describe(p *bgProcess) {
	p.state.OutputSize = p.history.end
	c.stream.send(wire.State, c.id, wire.Encode(&p.state))
}

func (c *call) act(p *bgProcess) {
	ended := func() bool { return p.state.Ended }
	if c.request.Follows {
		p.followedAt = time.Now()
	} else if c.request.Op == wire.OpHold {
		p.followedAt = never
		p.wake()
	}
	switch op := c.request.Op; {
	case op == wire.OpTransfer:
		c.transfer(p)
	case op == wire.OpAwait:
		c.until(ended)
	case op == wire.OpRead:
		c.read(p)
	case op == wire.OpHold:
		p.calledAt = time.Now()
	case op == wire.OpWrite: // backpressure: answer once another write of this size would fit
		c.until(c.inputFits)
	case op == wire.OpKill:
		p.stopped = true
		p.wake()
		descendants := step{supervisor: c.supervisor, spec: p.spec, mark: p.mark, task: c.task}
		descendants.killAndWait() // they may have outlived it, and its task
		c.until(ended)
	case op == wire.OpStart:
	case p.process.ended:
		c.outcome.Refusal = wire.Ended
	case op == wire.OpSignal:
		_ = unix.Kill(-p.process.pid, unix.Signal(c.request.Signal))
	case !p.state.Terminal:
		c.outcome = invalid("terminal", errors.New("the process has none"))
	default:
		p.resize(c.request.Terminal)
	}
}

func (c *call) read(p *bgProcess) {
	h, offset := &p.history, c.request.Offset
	if offset > h.end {
		c.outcome = invalid("offset", errors.New("is past the end of the process's output"))
		return
	}
	// Rereading old output does not count, or it could keep the process blocked for ever.
	if offset > p.wanted || offset == h.end {
		p.wanted, p.calledAt = offset, time.Now()
		p.wake()
		c.until(func() bool { return h.end > offset || p.state.Ended })
		p.calledAt = time.Now()
	}
	c.awaitRoom()
	c.outcome.Offset = max(offset, h.start)
	next := h.read(c.outcome.Offset, largestRead, func(kind wire.Kind, data []byte) { c.stream.send(kind, c.id, data) })
	c.outcome.Done = p.state.Ended && next == h.end
	if c.outcome.Done {
		p.wanted = next
	}
}

// transfer serves one call of a file transfer. While the tool takes input, it waits for room for
// more; after that, it returns the tool's output. A request with a signal cancels the transfer.
func (c *call) transfer(p *bgProcess) {
	p.calledAt, p.dropped = time.Now(), p.dropped || c.request.Signal != 0
	defer p.wake()
	c.until(c.inputFits)
	if p.takesInput() || p.dropped || c.outcome.Refusal != wire.NoRefusal {
		return
	}
	for room := wire.MaxOutput; room > 0; {
		c.awaitRoom()
		n := 0
		if !c.until(func() bool {
			n, _ = unix.Read(p.ours[1], scratch[:min(room, len(scratch))])
			return n >= 0 || p.state.Ended
		}, readable(p.ours[1])) {
			return
		}
		if n <= 0 {
			c.finishTransfer(p)
			return
		}
		c.stream.send(wire.Stdout, c.id, scratch[:n])
		room -= n
	}
}

func (c *call) finishTransfer(p *bgProcess) {
	c.outcome.Done = c.until(func() bool { return p.state.Ended })
	if c.outcome.Done {
		n, _ := unix.Read(p.ours[2], scratch[:longestReason])
		c.outcome.Detail, p.dropped = string(scratch[:max(0, n)]), true
	}
}
