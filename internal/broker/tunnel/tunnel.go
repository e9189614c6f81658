// Package tunnel carries a TCP connection between a caller and a port of a session, as calls of the worker's methods.
//
// One call, connect, lasts as long as the connection, which therefore ends with its caller. Bytes move in reads and
// writes, one at a time each way. Those name their offset, so that a lost one can simply be repeated. A call that may
// wait for a peer is always small, and a large one never waits: a peer that stalls holds up nothing else.
package tunnel

import (
	"time"

	"github.com/sandq/sandq/internal/fleet"
)

const (
	// smallPiece is the most that a call may carry if it waits, and largePiece the most that any may.
	smallPiece, largePiece = 4 << 10, 128 << 10
	// largeWriteWait saves the second call that a write needs if the port is slow to take it.
	largeWriteWait = 5 * time.Millisecond

	// MaxPerTenant bounds a tenant's connections on one worker. Each session has a bound of its own.
	MaxPerTenant = 512
)

// Port is a TCP port on the loopback of a session, in exactly the epoch that it names.
type Port struct {
	fleet.SessionRef
	Number int `json:"port"`
}

var (
	// connect dials, and returns only when the dial fails or the caller leaves.
	connect = fleet.Method[connectRequest, fleet.None]{Name: "connect"}
	// awaitConnection returns once a connect has dialled. It may arrive before that connect does.
	awaitConnection = fleet.Method[connectionID, fleet.None]{Name: "await_connection"}
	read            = fleet.Method[readRequest, piece]{Name: "read_connection"}
	// write reports whether the port has taken all that was sent. If not, an empty write waits for that.
	write = fleet.Method[writeRequest, bool]{Name: "write_connection"}
)

// connectionID is random, and known only to the connection's two ends.
type connectionID string

type connectRequest struct {
	Port
	ID connectionID `json:"id"`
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
