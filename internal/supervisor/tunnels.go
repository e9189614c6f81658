package supervisor

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	// Writes wait while busyOutbox bytes wait for the stream. The other frames are small and never
	// wait, and only a supervisor that provokes them without reading can pile up largestOutbox.
	busyOutbox, largestOutbox = 2 * wire.Chunk, 1 << 20
	// smallPiece is the size below which received frames are joined, so that tiny ones cost little.
	smallPiece = 4 << 10
)

var (
	// ErrPortClosed means that nothing in the container listens on the port.
	ErrPortClosed = errors.New("nothing listens on that port")
	// ErrTooManyConnections means that the container has as many connections to its ports as it may.
	ErrTooManyConnections = fmt.Errorf("the container has %d connections to its ports already", wire.MaxDialled)
	// ErrConnReset means that a [Tunnel] was broken off, by its peer or with the stream.
	ErrConnReset = errors.New("the connection was reset")
)

// tunnels is the worker's end of all the connections that one stream carries. Nothing in it blocks the
// stream's reader, so a peer that stops reading delays only itself.
type tunnels struct {
	conn *Conn
	// arrivals are accepted tunnels that nobody has taken yet.
	arrivals chan *Tunnel

	mu sync.Mutex // guards the rest, and every tunnel
	// open has each tunnel until both ends have closed it, and so bounds what they hold.
	open              map[uint32]*Tunnel
	accepted, dialled int
	lastID            uint32
	sent, received    wire.Credit
	// writable is signalled when a blocked write may be able to go on.
	writable sync.Cond
	// outbox holds frames for the one goroutine that writes them, so a step waits for one write at most.
	outbox   []byte
	flushing bool
	ended    bool
}

func newTunnels(conn *Conn) *tunnels {
	ts := &tunnels{conn: conn, arrivals: make(chan *Tunnel, wire.MaxAccepted), open: map[uint32]*Tunnel{}, lastID: 1}
	ts.writable.L = &ts.mu
	return ts
}

// Accept waits for a connection to [wire.ProxyPort]. It fails with [ErrGone] once the stream has ended.
func (c *Conn) Accept() (*Tunnel, error) {
	select {
	case t := <-c.tunnels.arrivals:
		return t, nil
	case <-c.broken:
		return nil, ErrGone
	}
}

// Dial connects to a port on the container's loopback.
func (c *Conn) Dial(ctx context.Context, port int) (*Tunnel, error) {
	if port < 1 || port > 65535 || c.isProxy(port) { // whoever may see a port may not use the credentials
		return nil, ErrPortClosed
	}
	t, err := c.tunnels.dial(port)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerSlack)
	defer cancel()
	select {
	case <-t.opened:
	case <-t.life.Done():
	case <-ctx.Done():
	}
	c.tunnels.mu.Lock()
	defer c.tunnels.mu.Unlock()
	switch {
	case t.open: // it may have answered and gone already
		return t, nil
	case c.tunnels.ended:
		err = ErrGone
	case t.peerClosed:
		err = ErrPortClosed
	default:
		err = fmt.Errorf("the port did not answer: %w", ctx.Err())
	}
	t.close(true)
	return nil, err
}

func (c *Conn) isProxy(port int) bool {
	return port == wire.ProxyPort && len(c.config.ProxyVariables) > 0
}

// Ports lists, in order, the ports on which [Conn.Dial] would find a listener.
func (c *Conn) Ports(ctx context.Context) ([]int, error) {
	frames, err := c.Call(ctx, wire.Request{Op: wire.OpPorts}, nil)
	if err != nil {
		return nil, err
	}
	frame, _, err := wire.Cut(frames)
	if err != nil || frame.Kind != wire.Ports || len(frame.Payload)%2 != 0 {
		return nil, errors.New("the container did not list its ports")
	}
	ports := []int{}
	for number := range slices.Chunk(frame.Payload, 2) {
		if port := int(binary.LittleEndian.Uint16(number)); port != 0 && !c.isProxy(port) {
			ports = append(ports, port)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports), nil
}

func (ts *tunnels) dial(port int) (*Tunnel, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	switch {
	case ts.ended:
		return nil, ErrGone
	case ts.dialled == wire.MaxDialled:
		return nil, ErrTooManyConnections
	}
	for ts.lastID += 2; ts.open[ts.lastID] != nil; {
		ts.lastID += 2
	}
	ts.send(wire.TunnelDial, ts.lastID, wire.Encode(&wire.Count{N: port}))
	return ts.add(ts.lastID, port), nil
}

// count is the number of open tunnels that came about as this one did.
func (ts *tunnels) count(id uint32) *int {
	if wire.Dialled(id) {
		return &ts.dialled
	}
	return &ts.accepted
}

func (ts *tunnels) add(id uint32, port int) *Tunnel {
	t := &Tunnel{all: ts, id: id, port: port, opened: make(chan struct{})}
	t.readable.L = &ts.mu
	t.life, t.die = context.WithCancel(context.Background())
	ts.open[id] = t
	*ts.count(id)++
	return t
}

// take acts on a frame of the supervisor's, which is untrusted. It copies what it keeps.
func (ts *tunnels) take(frame wire.Frame) error {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := ts.open[frame.ID]
	switch {
	case len(ts.outbox) > largestOutbox:
		return wire.ErrProtocol
	case t == nil && frame.Kind == wire.TunnelOpen:
		return ts.accept(frame.ID)
	case t == nil || t.peerClosed:
		return wire.ErrProtocol
	case frame.Kind == wire.TunnelClose:
		t.closedByPeer()
	case frame.Kind == wire.TunnelOpen && !t.open:
		t.open = true
		close(t.opened)
	case !t.open:
		return wire.ErrProtocol
	case frame.Kind == wire.TunnelData && !t.inputEnded:
		return t.takeData(frame.Payload)
	case frame.Kind == wire.TunnelTaken:
		var taken wire.Count
		if wire.Decode(frame.Payload, &taken) != nil || taken.N > t.untaken {
			return wire.ErrProtocol
		}
		ts.sent.Add(&t.untaken, -taken.N)
		ts.writable.Broadcast()
	case frame.Kind == wire.TunnelEnd:
		t.inputEnded = true
		t.readable.Broadcast()
	default:
		return wire.ErrProtocol
	}
	return nil
}

func (ts *tunnels) accept(id uint32) error {
	// A tunnel is closed here only after it has left arrivals, so that has room.
	if wire.Dialled(id) || ts.accepted == wire.MaxAccepted {
		return wire.ErrProtocol
	}
	t := ts.add(id, wire.ProxyPort)
	t.open = true
	ts.arrivals <- t
	return nil
}

func (t *Tunnel) takeData(data []byte) error {
	if t.closed {
		return nil
	}
	if len(data) == 0 || len(data) > t.all.received.Room(t.unconfirmed) {
		return wire.ErrProtocol
	}
	t.all.received.Add(&t.unconfirmed, len(data))
	if last := len(t.input) - 1; last >= 0 && len(t.input[last]) < smallPiece {
		t.input[last] = append(t.input[last], data...)
	} else {
		t.input = append(t.input, bytes.Clone(data))
	}
	t.readable.Broadcast()
	return nil
}

// end resets every tunnel, once the stream has ended.
func (ts *tunnels) end() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.ended = true
	for _, t := range ts.open {
		if !t.peerClosed {
			t.closedByPeer()
		}
	}
}

// send queues a frame. The caller holds mu.
func (ts *tunnels) send(kind wire.Kind, id uint32, payload []byte) {
	if ts.ended {
		return
	}
	ts.outbox = wire.Append(ts.outbox, kind, id, payload)
	if !ts.flushing {
		ts.flushing = true
		go ts.flush()
	}
}

func (ts *tunnels) flush() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for frames := []byte(nil); len(ts.outbox) > 0; {
		frames, ts.outbox = ts.outbox, frames[:0]
		ts.writable.Broadcast()
		ts.mu.Unlock()
		_ = ts.conn.write(frames) // if it fails, so does the read
		ts.mu.Lock()
	}
	ts.flushing = false
}
