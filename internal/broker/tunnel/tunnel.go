// Package tunnel carries a stream of bytes between a caller and a worker, as calls of the worker's methods: a TCP
// connection to a port of a session, or a layer on its way to another engine.
//
// One call, connect, lasts as long as the connection, which therefore ends with its caller. Bytes move in reads and
// writes, one at a time each way. Those name their offset, so that a lost one can simply be repeated. A call that may
// wait for a peer is always small, and a large one never waits: a peer that stalls holds up nothing else.
package tunnel

import (
	"context"
	"time"

	"github.com/sandq/sandq/internal/fleet"
)

const (
	// smallPiece is the most that a call may carry if it waits, and largePiece the most that a write may.
	smallPiece, largePiece = 4 << 10, 128 << 10
	// largeWriteWait saves the second call that a write needs if the port is slow to take it.
	largeWriteWait = 5 * time.Millisecond

	// MaxPerTenant bounds a tenant's connections of one route on one worker. Each session has a bound of its own.
	MaxPerTenant = 512
)

// Port is a TCP port on the loopback of a session, in exactly the epoch that it names.
type Port struct {
	fleet.SessionRef
	Number int `json:"port"`
}

// Owner implements [Target].
func (p Port) Owner() string { return p.Tenant }

var ports = NewRoute[Port]("port", largePiece)

// Dial connects to a port of one of the worker's sessions. The context bounds only the dial.
func Dial(ctx context.Context, worker fleet.Callee, port Port) (*Conn, error) {
	return ports.Dial(ctx, worker, port)
}

// Serve adds the worker's end of connections to ports to its table.
func Serve(table fleet.Table, dial func(context.Context, Port) (Stream, error)) {
	ports.Serve(table, dial)
}

// Target is what a caller connects to. It travels as JSON.
type Target interface {
	// Owner is the tenant against which the connection counts.
	Owner() string
}

// Route is the methods that carry connections to one kind of target.
type Route[T Target] struct {
	carrier
	name string
	// maxRead is the most that one read brings.
	maxRead int
	// connect dials, and returns only when the dial fails or the caller leaves.
	connect fleet.Method[connectRequest[T], fleet.None]
	// await returns once a connect has dialled. It may arrive before that connect does.
	await fleet.Method[connectionID, fleet.None]
}

// carrier is the methods that move a connection's bytes.
type carrier struct {
	read fleet.Method[readRequest, piece]
	// write reports whether the target has taken all that was sent. If not, an empty write waits for that.
	write fleet.Method[writeRequest, bool]
}

// NewRoute needs a name that no other route has. A connection takes up to twice maxRead bytes of its worker's memory.
func NewRoute[T Target](name string, maxRead int) *Route[T] {
	r := &Route[T]{name: name, maxRead: maxRead}
	r.connect.Name, r.await.Name = "connect_"+name, "await_"+name
	r.read.Name, r.write.Name = "read_"+name, "write_"+name
	return r
}

// connectionID is random, and known only to the connection's two ends.
type connectionID string

type connectRequest[T Target] struct {
	Target T            `json:"target"`
	ID     connectionID `json:"id"`
}

type readRequest struct {
	ID connectionID `json:"id"`
	// Offset is how many bytes the caller has had.
	Offset int64 `json:"offset"`
	// Wait asks for a small piece as soon as there is one, rather than for all that there is now.
	Wait bool `json:"wait,omitzero"`
}

// Large reports whether the answer may be.
func (r *readRequest) Large() bool { return !r.Wait }

type piece struct {
	Data []byte `json:"-"`
	// Last means that the sender has closed its half of the connection after this piece.
	Last bool `json:"last,omitzero"`
}

// Bulk implements [fleet.Bulky].
func (p *piece) Bulk() *[]byte { return &p.Data }

type writeRequest struct {
	piece
	ID connectionID `json:"id"`
	// Offset is how many bytes the caller has written before.
	Offset int64 `json:"offset"`
}

// Large reports whether the request is.
func (r *writeRequest) Large() bool { return len(r.Data) > smallPiece }
