//go:build linux

package main

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// acceptPause is how long the listener is left alone after the kernel had no room for a connection.
const acceptPause = 100 * time.Millisecond

// tunnels carries TCP connections through the stream. One task serves them all.
type tunnels struct {
	stream *stream
	// listener takes connections to the proxy, from before the first job on, so no job can take its port.
	listener int
	acceptAt time.Time
	// open is in the order in which they get their turns to send.
	open     []*tunnel
	accepted int
	lastID   uint32
	credit   wire.Credit
}

func newTunnels(stream *stream, config *wire.Config) (ts *tunnels, err error) {
	ts = &tunnels{stream: stream, listener: none}
	if len(config.ProxyVariables) == 0 {
		return ts, nil
	}
	ts.listener, err = listenForProxy()
	return ts, during("listening for the proxy", err)
}

// handle acts on a tunnel's frame. The tunnel may have just ended.
func (ts *tunnels) handle(frame wire.Frame) error {
	var count wire.Count
	var closing wire.Closing
	var err error
	switch frame.Kind {
	case wire.TunnelDial, wire.TunnelTaken:
		err = wire.Decode(frame.Payload, &count)
	case wire.TunnelClose:
		err = wire.Decode(frame.Payload, &closing)
	default:
	}
	if err != nil {
		return err
	}
	if frame.Kind == wire.TunnelDial {
		c := &tunnel{tunnels: ts, id: frame.ID, fd: none, untried: loopback(count.N), dialling: true}
		ts.open = append(ts.open, c)
		c.dial()
		return nil
	}
	at := slices.IndexFunc(ts.open, func(c *tunnel) bool { return c.id == frame.ID })
	if at < 0 {
		return nil
	}
	switch c := ts.open[at]; frame.Kind {
	case wire.TunnelData:
		c.deliver(frame.Payload)
	case wire.TunnelTaken:
		ts.credit.Add(&c.untaken, -count.N)
	case wire.TunnelEnd:
		c.inputEnded = true
	default:
		c.close(closing.Reset)
	}
	return nil
}

// carry is the tunnels' task.
func (ts *tunnels) carry(t *task) {
	var fds []unix.PollFd
	var polled []*tunnel
	for {
		ts.settle()
		wakeAt := never
		fds, polled = append(fds[:0], readable(none)), append(polled[:0], ts.open...)
		if time.Now().Before(ts.acceptAt) {
			wakeAt = ts.acceptAt
		} else if ts.mayAccept() {
			fds[0] = readable(ts.listener)
		}
		for _, c := range polled {
			fds, wakeAt = append(fds, c.interest()), earliest(wakeAt, c.giveUpAt)
		}
		events := t.wait(wakeAt, fds...)
		for i, c := range polled {
			if events[1+i].Revents != 0 && c.fd != none {
				c.serve()
			}
		}
		if events[0].Revents != 0 {
			ts.accept()
		}
	}
}

// settle ends the tunnels that are over, and forgets those that both ends have closed.
func (ts *tunnels) settle() {
	ts.open = slices.DeleteFunc(ts.open, func(c *tunnel) bool {
		c.settle()
		if !c.closed || !c.workerClosed {
			return false
		}
		ts.credit.Add(&c.untaken, -c.untaken)
		if !wire.Dialled(c.id) {
			ts.accepted--
		}
		return true
	})
}

func (ts *tunnels) mayAccept() bool { return !ts.stream.muted && ts.accepted < wire.MaxAccepted }

func (ts *tunnels) accept() {
	for ts.mayAccept() {
		fd, _, err := unix.Accept4(ts.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		if err != nil {
			if !errors.Is(err, unix.EAGAIN) {
				ts.acceptAt = time.Now().Add(acceptPause)
			}
			return
		}
		ts.lastID += 2
		ts.accepted++
		c := &tunnel{tunnels: ts, id: ts.lastID, fd: fd}
		ts.open = append(ts.open, c)
		c.begin()
	}
}

// resetAll ends every connection, also those that wait to be accepted, so that none reaches the next job.
func (ts *tunnels) resetAll() {
	for _, c := range ts.open {
		c.end(true)
	}
	for ts.listener != none {
		fd, _, err := unix.Accept4(ts.listener, unix.SOCK_CLOEXEC)
		if err != nil {
			return
		}
		abort(&fd)
	}
}

// detach ends the connections of a stream that has gone. New ones wait for the next stream.
func (ts *tunnels) detach() {
	for _, c := range ts.open {
		c.close(true)
	}
	ts.settle()
}

// room is how much a tunnel may put in the stream. It never makes the stream full, so a step's output
// does not wait for a tunnel.
func (ts *tunnels) room() int {
	s := ts.stream
	if len(s.unsent) > wire.Chunk/2 || (s.windowed && s.unread > wire.Window-2*wire.Chunk) {
		return 0
	}
	return wire.Chunk - 1<<10 - len(s.unsent)
}
