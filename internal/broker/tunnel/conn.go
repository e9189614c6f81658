package tunnel

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/fleet"
)

// ErrNotTaken is in every error of a write. What the port has sent may still be read.
var ErrNotTaken = errors.New("cannot write to the port")

// Conn is the caller's end of a connection. It is a [net.Conn] with no deadlines. Only a port's own close reads as
// [io.EOF]: a connection that breaks gives another error.
type Conn struct {
	carrier
	worker fleet.Callee
	id     connectionID
	// life ends with the connect call, and has its error.
	life       context.Context
	end        context.CancelCauseFunc
	connecting sync.WaitGroup

	readMu sync.Mutex
	unread piece
	next   readRequest

	writeMu sync.Mutex
	written int64
	// writeErr stands for good, since it is not known how much of that write arrived.
	writeErr error
}

// Dial connects to one of the worker's targets. The context bounds only the dial.
func (r *Route[T]) Dial(ctx context.Context, worker fleet.Callee, target T) (*Conn, error) {
	c := &Conn{carrier: r.carrier, worker: worker, id: connectionID(rand.Text())}
	c.next = readRequest{ID: c.id, Wait: true}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.connecting.Go(func() {
		_, err := r.connect.Call(c.life, worker, connectRequest[T]{target, c.id})
		c.end(err)
	})
	stop := context.AfterFunc(ctx, func() { c.end(ctx.Err()) })
	_, err := r.await.Call(c.life, worker, c.id)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		err = c.explain(err)
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// explain prefers the reason for which the connection has ended, if it has.
func (c *Conn) explain(err error) error {
	if c.life.Err() != nil {
		return context.Cause(c.life)
	}
	return err
}

func (c *Conn) Read(into []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	for len(c.unread.Data) == 0 {
		if c.unread.Last {
			return 0, io.EOF
		}
		var err error
		c.unread, err = c.read.Call(c.life, c.worker, c.next)
		if err != nil {
			return 0, c.explain(err)
		}
		c.next.Offset += int64(len(c.unread.Data))
		c.next.Wait = len(c.unread.Data) < smallPiece
	}
	n := copy(into, c.unread.Data)
	c.unread.Data = c.unread.Data[n:]
	return n, nil
}

// Write returns once the worker has passed the bytes on.
func (c *Conn) Write(data []byte) (written int, _ error) {
	for part := range slices.Chunk(data, largePiece) {
		if err := c.send(piece{Data: part}); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

// CloseWrite tells the port that nothing more will come. Reading goes on.
func (c *Conn) CloseWrite() error { return c.send(piece{Last: true}) }

func (c *Conn) send(next piece) error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for taken := false; !taken && c.writeErr == nil; next = (piece{}) {
		var err error
		taken, err = c.write.Call(c.life, c.worker, writeRequest{next, c.id, c.written})
		if err != nil {
			c.writeErr = fmt.Errorf("%w: %w", ErrNotTaken, c.explain(err))
		}
		c.written += int64(len(next.Data))
	}
	return c.writeErr
}

// Close ends any Read or Write.
func (c *Conn) Close() error {
	c.end(net.ErrClosed)
	c.connecting.Wait()
	return nil
}

// LocalAddr implements [net.Conn].
func (c *Conn) LocalAddr() net.Addr { return &net.TCPAddr{} }

// RemoteAddr implements [net.Conn].
func (c *Conn) RemoteAddr() net.Addr { return &net.TCPAddr{} }

// SetDeadline is not supported.
func (c *Conn) SetDeadline(time.Time) error { return errors.ErrUnsupported }

// SetReadDeadline is not supported.
func (c *Conn) SetReadDeadline(time.Time) error { return errors.ErrUnsupported }

// SetWriteDeadline is not supported.
func (c *Conn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
