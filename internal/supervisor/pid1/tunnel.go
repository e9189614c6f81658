//go:build linux

package main

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	// closingPause is how long a peer has to close its end. Closing ours while it still sends would
	// reset the connection, and could lose the reply.
	closingPause = 2 * time.Second
	// deliveryPause is how long a server may ignore the last bytes of a client that has gone.
	deliveryPause = 30 * time.Second
)

// tunnel is one connection. Its input comes from the worker, and its output goes there.
type tunnel struct {
	*tunnels
	id uint32
	fd int
	// untried are the addresses that are left while it is dialling.
	untried  []unix.Sockaddr
	dialling bool

	// input is what the socket has had no room for, and unsaid what it took since the last TunnelTaken.
	input  []byte
	unsaid int
	// untaken is the output that counts against the credit.
	untaken int

	// inputEnded is set by the worker, and shut once the socket knows. broken means that a write failed.
	inputEnded, shut, broken bool
	outputEnded              bool
	// closed and workerClosed say which end has sent its TunnelClose.
	closed, workerClosed bool
	giveUpAt             time.Time
}

func (c *tunnel) tell(kind wire.Kind, payload []byte) {
	c.stream.send(kind, c.id, payload)
	c.stream.flushSoon()
}

// dial starts to connect to the next address.
func (c *tunnel) dial() {
	release(&c.fd)
	for c.fd == none && len(c.untried) > 0 {
		c.fd, c.untried = startConnecting(c.untried[0]), c.untried[1:]
	}
	if c.fd == none {
		c.end(true)
	}
}

func (c *tunnel) begin() {
	c.dialling = false
	_ = unix.SetsockoptInt(c.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	c.tell(wire.TunnelOpen, nil)
}

// interest is what to poll for. With nothing to wait for it has no descriptor: poll always reports a hang-up.
func (c *tunnel) interest() unix.PollFd {
	wanted := unix.PollFd{Fd: int32(c.fd)}
	if c.dialling || len(c.input) > 0 {
		wanted.Events |= unix.POLLOUT
	}
	if !c.dialling && c.outputRoom() > 0 {
		wanted.Events |= unix.POLLIN
	}
	if wanted.Events == 0 {
		wanted.Fd = none
	}
	return wanted
}

func (c *tunnel) outputRoom() int {
	switch {
	case c.outputEnded:
		return 0
	case c.workerClosed: // it is discarded
		return len(scratch)
	}
	return min(c.room(), c.credit.Room(c.untaken))
}

// serve acts on an event of the socket.
func (c *tunnel) serve() {
	if !c.dialling {
		c.input = c.write(c.input)
		c.read()
	} else if connected(c.fd) {
		c.begin()
	} else {
		c.dial()
	}
}

// deliver takes input. The worker's credit bounds what is kept.
func (c *tunnel) deliver(data []byte) {
	if c.fd == none {
		return
	}
	if len(c.input) == 0 {
		data = c.write(data)
	}
	c.input = append(c.input, data...)
}

// write returns what the socket had no room for.
func (c *tunnel) write(data []byte) (rest []byte) {
	if len(data) == 0 {
		return nil
	}
	n, err := unix.SendmsgN(c.fd, data, nil, nil, unix.MSG_NOSIGNAL)
	if errors.Is(err, unix.EAGAIN) {
		return data
	}
	if err != nil { // the peer may have left a reply, so the tunnel ends only with its output
		n, c.broken = len(data), true
	}
	c.giveUpAt = never
	if c.unsaid += n; c.unsaid >= wire.TakenBytes {
		c.tell(wire.TunnelTaken, wire.Encode(&wire.Count{N: c.unsaid}))
		c.unsaid = 0
	}
	if n == len(data) {
		return nil
	}
	return data[n:]
}

func (c *tunnel) read() {
	room := c.outputRoom()
	if room == 0 {
		return
	}
	n, err := unix.Read(c.fd, scratch[:room])
	switch {
	case errors.Is(err, unix.EAGAIN):
	case err != nil:
		c.end(true)
	case n == 0:
		c.outputEnded = true
		c.tell(wire.TunnelEnd, nil)
	case !c.workerClosed:
		c.credit.Add(&c.untaken, n)
		c.tell(wire.TunnelData, scratch[:n])
		at := slices.Index(c.open, c) // its next turn comes after the others'
		c.open = append(slices.Delete(c.open, at, at+1), c)
	}
}

// close acts on the worker's TunnelClose.
func (c *tunnel) close(abruptly bool) {
	c.workerClosed, c.inputEnded = true, true
	if abruptly || c.dialling {
		c.end(true)
	}
}

// settle passes on the end of the input, and ends the tunnel if it is over.
func (c *tunnel) settle() {
	if c.closed {
		return
	}
	if c.inputEnded && len(c.input) == 0 && !c.shut {
		c.shut = true
		_ = unix.Shutdown(c.fd, unix.SHUT_WR)
	}
	switch {
	case c.outputEnded && (c.broken || (c.shut && c.workerClosed)):
		c.end(false)
	case !c.workerClosed:
	case !c.giveUpAt.IsZero():
		if time.Now().After(c.giveUpAt) {
			c.end(!c.shut)
		}
	case c.shut:
		c.giveUpAt = time.Now().Add(closingPause)
	case wire.Dialled(c.id): // a job may take as long as it likes over a download
		c.giveUpAt = time.Now().Add(deliveryPause)
	}
}

// end closes the socket, and tells the worker.
func (c *tunnel) end(abruptly bool) {
	if c.closed {
		return
	}
	if abruptly {
		abort(&c.fd)
	}
	release(&c.fd)
	c.closed, c.input, c.giveUpAt = true, nil, never
	c.tell(wire.TunnelClose, nil)
}
