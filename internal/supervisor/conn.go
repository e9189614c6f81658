package supervisor

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// Conn is the worker's end of one supervisor's stream. It is safe for concurrent use.
type Conn struct {
	config    Config
	abilities Abilities
	abort     func()
	tunnels   *tunnels

	writing sync.Mutex
	stdin   io.Writer

	// running is held while a step or a series runs. It guards hasInterpreter, whose keys are context names.
	running        sync.Mutex
	hasInterpreter map[string]bool

	mu     sync.Mutex // guards the rest
	lastID uint32
	// current is the exchange in progress, if any.
	current *exchange
	// calls are those that await their answers, by id.
	calls map[uint32]*call
	// kept are the artifacts that the supervisor has cached, which need not be sent again.
	kept []File

	// broken is closed, after failure is set, when the stream has ended.
	broken  chan struct{}
	failure error
}

// Start does the handshake with a container that runs [Program], and waits until it is ready. abort
// must unblock both streams; it is also the way to close the Conn.
func Start(ctx context.Context, stdin io.Writer, stdout io.Reader, abort func(), config Config) (*Conn, error) {
	c, err := connect(ctx, stdin, stdout, abort, config, (*Conn).greet)
	if err != nil {
		return nil, fmt.Errorf("the supervisor did not start: %w", err)
	}
	return c, nil
}

func connect(
	ctx context.Context, stdin io.Writer, stdout io.Reader, abort func(), config Config,
	greet func(*Conn, *bufio.Reader) error,
) (*Conn, error) {
	defer context.AfterFunc(ctx, abort)()
	c := &Conn{
		stdin: stdin, abort: abort, config: config,
		calls: map[uint32]*call{}, broken: make(chan struct{}), hasInterpreter: map[string]bool{},
	}
	c.tunnels = newTunnels(c)
	frames := bufio.NewReader(&acknowledging{conn: c, stream: stdout})
	if err := greet(c, frames); err != nil {
		close(c.broken)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, err
	}
	go c.dispatch(frames)
	return c, nil
}

// acknowledging tells the supervisor how much has been read; see [wire.Window].
type acknowledging struct {
	conn   *Conn
	stream io.Reader
	unsaid int
}

func (a *acknowledging) Read(buffer []byte) (int, error) {
	n, err := a.stream.Read(buffer)
	for a.unsaid += n; a.unsaid >= wire.PingBytes; a.unsaid -= wire.PingBytes {
		go a.conn.sendPing() // an upload may be holding the stream
	}
	return n, err
}

// sendPing ignores an error: a broken stream fails the read too.
func (c *Conn) sendPing() { _ = c.write(wire.Append(nil, wire.Ping, 0, nil)) }

func (c *Conn) greet(frames *bufio.Reader) error {
	// Ignore a write error: if the supervisor has died, the read fails too, and has collected its
	// stderr by then.
	_ = c.write(wire.Append(nil, wire.Hello, wire.Version, c.config.encode()))
	return c.awaitReady(frames)
}

func (c *Conn) awaitReady(frames io.Reader) error {
	ready, err := wire.ReadFrame(frames)
	if err != nil {
		return err
	}
	if ready.Kind != wire.Ready || ready.ID != wire.Version {
		return fmt.Errorf("%w: it does not speak version %d", wire.ErrProtocol, wire.Version)
	}
	a := &c.abilities
	err = wire.Decode(ready.Payload, (*wire.Abilities)(a))
	for _, text := range []*string{&a.Python, &a.NoFork, &a.NoReuse, &a.NoLoadFreeClock, &a.NoOOMCounter} {
		*text = printable(*text)
	}
	return err
}

// printable truncates untrusted text and blanks its control characters, for one line of a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || (r >= 0x7f && r < 0xa0) {
			return ' '
		}
		return r
	}, fmt.Sprintf("%.500s", text))
}

// Abilities are those that the container started with.
func (c *Conn) Abilities() Abilities { return c.abilities }

// dispatch hands each frame to its exchange, until the stream ends.
func (c *Conn) dispatch(frames io.Reader) {
	defer close(c.broken)
	defer c.tunnels.end()
	defer c.abort()
	var spare []byte // the largest payload that was copied, and so is free again
	for {
		frame, err := wire.ReadFrameInto(frames, spare)
		if err != nil {
			c.failure = err
			return
		}
		e := c.find(frame.ID)
		if e == nil || frame.Kind.OfTunnel() {
			if frame.Kind.OfTunnel() {
				c.failure = c.tunnels.take(frame)
			} else {
				c.failure = c.takeAnswer(frame)
			}
			if c.failure != nil {
				return
			}
			if len(frame.Payload) > len(spare) {
				spare = frame.Payload
			}
			continue
		}
		if len(frame.Payload) <= len(spare) {
			frame.Payload = slices.Clone(frame.Payload)
		}
		select {
		case e.frames <- frame:
		case <-e.over:
		}
	}
}

func (c *Conn) find(id uint32) *exchange {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil && c.current.id == id {
		return c.current
	}
	return nil
}

// nextID is for an exchange or a call. The caller holds mu.
func (c *Conn) nextID() uint32 {
	c.lastID = max(1, c.lastID+1)
	return c.lastID
}

func (c *Conn) write(frames []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.stdin.Write(frames)
	return err
}

// Run runs one step, stopping it if the context ends. Steps take turns. An error means that the
// container is unusable.
func (c *Conn) Run(ctx context.Context, step Step) (Exit, error) {
	e := c.begin(ctx)
	defer e.end()
	if err := e.request(&step); err != nil {
		return Exit{}, e.failed(err)
	}
	answer, err := e.receive(&step)
	if err != nil {
		return Exit{}, e.failed(err)
	}
	if step.Mode == Cell {
		answer.StateLost = c.noteInterpreter(step.Context, answer)
	}
	return answer.Exit, nil
}

// noteInterpreter records whether a context's interpreter outlived a cell, and reports whether its
// variables are gone.
func (c *Conn) noteInterpreter(context string, answer *reply) (lost bool) {
	if !answer.ran() {
		return false
	}
	if !answer.ending.InterpreterAlive {
		delete(c.hasInterpreter, context)
		return true
	}
	replaced := answer.ending.NewInterpreter && c.hasInterpreter[context]
	c.hasInterpreter[context] = true
	return replaced
}
