package tunnel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/turns"
)

// A connection reads ahead of its caller by up to one large read, in so many parts.
const readAheadParts = 4

var (
	errEnded      = fmt.Errorf("%w: its connection has ended", fleet.ErrLost)
	errOutOfOrder = errors.New("a connection's bytes were asked for out of order")
)

// Stream is a connection whose sending half can be closed alone. Close must end a blocked Read or Write.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Serve adds the worker's end of connections to its table.
func (r *Route[T]) Serve(table fleet.Table, dial func(context.Context, T) (Stream, error)) {
	w := &worker[T]{
		route: r, dial: dial, open: map[connectionID]*connection{}, added: make(chan struct{}),
	}
	r.connect.Handle(table, w.connect)
	r.await.HandleRepeatable(table, w.await)
	r.read.HandleRepeatable(table, func(ctx context.Context, request readRequest) (piece, error) {
		c, _ := w.find(request.ID)
		if c == nil {
			return piece{}, errEnded
		}
		return c.read(ctx, request)
	})
	r.write.HandleRepeatable(table, func(ctx context.Context, request writeRequest) (bool, error) {
		c, _ := w.find(request.ID)
		if c == nil {
			return false, errEnded
		}
		return c.write(ctx, request)
	})
}

// worker has the connections of one worker.
type worker[T Target] struct {
	route    *Route[T]
	dial     func(context.Context, T) (Stream, error)
	byTenant turns.Counts

	mu   sync.Mutex
	open map[connectionID]*connection
	// added is closed and replaced whenever open gains a connection.
	added chan struct{}
}

func (w *worker[T]) connect(ctx context.Context, request connectRequest[T]) (none fleet.None, _ error) {
	leave := w.byTenant.TryEnter(request.Target.Owner(), MaxPerTenant)
	if leave == nil {
		return none, fleet.NoRoom(
			fmt.Sprintf("a tenant has at most %d connections to %ss on a worker", MaxPerTenant, w.route.name))
	}
	defer leave()
	stream, err := w.dial(ctx, request.Target)
	if err != nil {
		return none, err
	}
	c := &connection{stream: stream, maxRead: w.route.maxRead, arrived: make(chan []byte, readAheadParts)}
	w.add(request.ID, c)
	defer w.remove(request.ID)
	var reading sync.WaitGroup
	reading.Go(func() { c.readAhead(ctx) })
	<-ctx.Done()
	_ = stream.Close()
	reading.Wait()
	return none, ctx.Err()
}

func (w *worker[T]) add(id connectionID, c *connection) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open[id] = c
	close(w.added)
	w.added = make(chan struct{})
}

func (w *worker[T]) remove(id connectionID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.open, id)
}

// find returns the connection or nil, and a channel that says when to look again.
func (w *worker[T]) find(id connectionID) (*connection, <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.open[id], w.added
}

func (w *worker[T]) await(ctx context.Context, id connectionID) (none fleet.None, _ error) {
	for {
		c, added := w.find(id)
		if c != nil {
			return none, nil
		}
		select {
		case <-added:
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
}

// connection is the worker's end of one connection.
type connection struct {
	stream  Stream
	maxRead int
	// arrived has what the port has sent. readErr is set before it is closed.
	arrived chan []byte
	readErr error

	readMu sync.Mutex
	// held is kept until a read shows that the caller has it. It begins at the offset heldAt.
	held   []byte
	heldAt int64

	writeMu sync.Mutex
	// written counts the bytes of latest too.
	written int64
	latest  *pendingWrite
}

type pendingWrite struct {
	last bool
	// err is set before done is closed.
	done chan struct{}
	err  error
}

func (c *connection) readAhead(ctx context.Context) {
	defer close(c.arrived)
	buffer := make([]byte, c.maxRead/readAheadParts)
	for c.readErr == nil {
		var n int
		n, c.readErr = c.stream.Read(buffer)
		if n == 0 {
			continue
		}
		select {
		case c.arrived <- bytes.Clone(buffer[:n]):
		case <-ctx.Done():
			c.readErr = ctx.Err()
		}
	}
}

func (c *connection) read(ctx context.Context, request readRequest) (piece, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	received := request.Offset - c.heldAt
	if received < 0 || received > int64(len(c.held)) {
		return piece{}, errOutOfOrder
	}
	c.held, c.heldAt = c.held[received:], request.Offset
	if len(c.held) == 0 {
		c.held = nil // an idle connection keeps no buffer
	}
	limit := c.maxRead
	if request.Wait {
		limit = smallPiece
	}
	for len(c.held) < limit && (len(c.arrived) > 0 || request.Wait && len(c.held) == 0) {
		select {
		case part, open := <-c.arrived:
			if !open {
				return c.end()
			}
			c.held = append(slices.Grow(c.held, len(part)*(1+len(c.arrived))), part...)
		case <-ctx.Done():
			return piece{}, ctx.Err()
		}
	}
	return piece{Data: c.held[:min(len(c.held), limit)]}, nil
}

// end tells a port that has closed from a connection that broke, whose bytes may be cut short.
func (c *connection) end() (piece, error) {
	if errors.Is(c.readErr, io.EOF) {
		return piece{Last: true}, nil
	}
	return piece{}, fmt.Errorf("%w: %w", fleet.ErrLost, c.readErr)
}

func (c *connection) write(ctx context.Context, request writeRequest) (taken bool, _ error) {
	pending, err := c.begin(request)
	if err != nil {
		return false, err
	}
	var impatient <-chan time.Time
	if request.Large() {
		impatient = time.After(largeWriteWait)
	}
	select {
	case <-pending.done:
		return true, pending.err
	case <-impatient:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// begin starts a write, unless the request only repeats the latest or asks after it.
func (c *connection) begin(request writeRequest) (*pendingWrite, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	end := request.Offset + int64(len(request.Data))
	if c.latest != nil && end == c.written && (c.latest.last || !request.Last) {
		return c.latest, nil
	}
	if request.Offset != c.written {
		return nil, errOutOfOrder
	}
	pending := &pendingWrite{last: request.Last, done: make(chan struct{})}
	c.latest, c.written = pending, end
	data := bytes.Clone(request.Data) // it may outlast the call
	go func() {
		defer close(pending.done)
		if len(data) > 0 {
			_, pending.err = c.stream.Write(data)
		}
		if pending.last && pending.err == nil {
			pending.err = c.stream.CloseWrite()
		}
	}()
	return pending, nil
}
