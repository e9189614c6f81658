package supervisor

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// Tunnel is a TCP connection in a container, carried through its stream. It keeps its place among the
// container's connections until it is closed.
type Tunnel struct {
	all  *tunnels
	id   uint32
	port int
	// opened is closed when a dialled tunnel becomes open.
	opened chan struct{}
	life   context.Context
	die    context.CancelFunc

	// all.mu guards the rest.
	open     bool
	input    net.Buffers
	readable sync.Cond
	// untaken counts against the credit for sending, and unconfirmed against that for receiving. Of
	// the latter, unsaid has been read.
	untaken, unconfirmed, unsaid int
	inputEnded, outputEnded      bool
	closed, peerClosed           bool
	readBy, writeBy              deadline
}

var _ net.Conn = (*Tunnel)(nil)

// Context ends when the tunnel is closed or reset. A scrub's resets come before its step's end.
func (t *Tunnel) Context() context.Context { return t.life }

// Read returns what arrived before a reset, and then [ErrConnReset].
func (t *Tunnel) Read(buffer []byte) (int, error) {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	for {
		switch {
		case t.closed:
			return 0, net.ErrClosed
		case t.readBy.passed():
			return 0, os.ErrDeadlineExceeded
		case len(t.input) > 0 || len(buffer) == 0:
			n, _ := t.input.Read(buffer)
			t.confirm(n)
			return n, nil
		case t.inputEnded:
			return 0, io.EOF
		case t.peerClosed:
			return 0, ErrConnReset
		}
		t.readable.Wait()
	}
}

// confirm gives the supervisor credit for what has been read.
func (t *Tunnel) confirm(n int) {
	if t.unsaid += n; t.unsaid >= wire.TakenBytes {
		t.all.received.Add(&t.unconfirmed, -t.unsaid)
		t.all.send(wire.TunnelTaken, t.id, wire.Encode(&wire.Count{N: t.unsaid}))
		t.unsaid = 0
	}
}

// Write blocks while the peer does not read.
func (t *Tunnel) Write(data []byte) (written int, _ error) {
	ts := t.all
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for written < len(data) {
		n := min(len(data)-written, wire.Chunk, ts.sent.Room(t.untaken))
		switch {
		case t.closed || t.outputEnded:
			return written, net.ErrClosed
		case t.peerClosed:
			return written, ErrConnReset
		case t.writeBy.passed():
			return written, os.ErrDeadlineExceeded
		case n == 0 || len(ts.outbox) >= busyOutbox:
			ts.writable.Wait()
		default:
			ts.sent.Add(&t.untaken, n)
			ts.send(wire.TunnelData, t.id, data[written:written+n])
			written += n
		}
	}
	return written, nil
}

// CloseWrite shows the peer the end of what was written. It may still answer.
func (t *Tunnel) CloseWrite() error {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	if !t.closed && !t.outputEnded {
		t.outputEnded = true
		t.all.send(wire.TunnelEnd, t.id, nil)
		t.all.writable.Broadcast()
	}
	return nil
}

// Close never blocks. What was written is still delivered.
func (t *Tunnel) Close() error {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	t.close(false)
	return nil
}

// Reset is like Close, but drops what has not been delivered, and the peer gets an error.
func (t *Tunnel) Reset() {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	t.close(true)
}

func (t *Tunnel) close(reset bool) {
	if t.closed {
		return
	}
	t.closed, t.input = true, nil
	t.all.received.Add(&t.unconfirmed, -t.unconfirmed)
	t.all.send(wire.TunnelClose, t.id, wire.Encode(&wire.Closing{Reset: reset}))
	t.readBy.set(time.Time{}, nil)
	t.writeBy.set(time.Time{}, nil)
	t.finish()
}

func (t *Tunnel) closedByPeer() {
	t.peerClosed = true
	t.all.sent.Add(&t.untaken, -t.untaken)
	t.finish()
}

// finish follows the close of either end.
func (t *Tunnel) finish() {
	t.die()
	t.readable.Broadcast()
	t.all.writable.Broadcast()
	if t.closed && t.peerClosed {
		delete(t.all.open, t.id)
		*t.all.count(t.id)--
	}
}

// LocalAddr is the container's loopback.
func (t *Tunnel) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)} }

// RemoteAddr is the container's loopback, with the port that was dialled.
func (t *Tunnel) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: t.port} }

// SetDeadline implements [net.Conn].
func (t *Tunnel) SetDeadline(at time.Time) error {
	_ = t.SetReadDeadline(at)
	return t.SetWriteDeadline(at)
}

// SetReadDeadline implements [net.Conn].
func (t *Tunnel) SetReadDeadline(at time.Time) error {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	t.readBy.set(at, &t.readable)
	return nil
}

// SetWriteDeadline implements [net.Conn].
func (t *Tunnel) SetWriteDeadline(at time.Time) error {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	t.writeBy.set(at, &t.all.writable)
	return nil
}

// deadline wakes those who wait on a condition at a given time.
type deadline struct {
	at    time.Time
	timer *time.Timer
}

func (d *deadline) passed() bool { return !d.at.IsZero() && !time.Now().Before(d.at) }

func (d *deadline) set(at time.Time, waiting *sync.Cond) {
	if d.timer != nil {
		d.timer.Stop()
	}
	*d = deadline{at: at}
	if !at.IsZero() {
		d.timer = time.AfterFunc(time.Until(at), func() {
			waiting.L.Lock()
			defer waiting.L.Unlock()
			waiting.Broadcast()
		})
	}
}
