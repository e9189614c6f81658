package supervisor

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sandq/sandq/limits"
)

// grace is how long a supervisor may take to end a stopped step, or to scrub,
// before its stream is aborted.
const grace = 10 * time.Second

// Conn is the worker's end of one supervisor's stream. It runs one step at a time.
type Conn struct {
	stdin  io.Writer
	stdout *bufio.Reader
	abort  func()
	config Config

	hasInterpreter bool
	// used is true from a step's start until a scrub has shown the container clean.
	used bool
}

// Start sends the supervisor to a container that runs [Command], and waits
// until it is ready. abort must unblock both streams.
func Start(ctx context.Context, stdin io.Writer, stdout io.Reader, abort func(), config Config) (*Conn, error) {
	defer context.AfterFunc(ctx, abort)()
	conn := &Conn{stdin: stdin, stdout: newFrameReader(stdout), abort: abort, config: config}
	if err := conn.greet(); err != nil {
		return nil, fmt.Errorf("the supervisor did not start: %w", cmp.Or(ctx.Err(), err))
	}
	return conn, nil
}

func (c *Conn) greet() error {
	files, err := bundle(&c.config)
	if err != nil {
		return err
	}
	if _, err := c.stdin.Write(files); err != nil {
		return err
	}
	kind, _, err := readFrame(c.stdout)
	if err == nil && kind != frameReady {
		return errProtocol
	}
	return err
}

// Run runs one step, stopping it if the context ends. An error means that the
// container is unusable.
func (c *Conn) Run(ctx context.Context, step Step) (Exit, error) {
	program := step
	program.Scrub = step.Scrub && len(step.Collect) == 0
	answer, err := c.exchange(ctx, &program)
	if err != nil {
		return Exit{}, fmt.Errorf("the supervisor's stream ended: %w", err)
	}
	if step.Mode == Cell && (answer.Cause != NotPrepared || answer.newInterpreter || c.hasInterpreter) {
		answer.StateLost = !answer.interpreterAlive || (answer.newInterpreter && c.hasInterpreter)
		c.hasInterpreter = answer.interpreterAlive
	}
	switch {
	case len(step.Collect) == 0:
	case ctx.Err() != nil:
		answer.LeftOut = "the job's time ran out before its files were collected"
	case c.collect(ctx, &step, &answer.Exit) != nil:
		c.abort() // the verdict stands; the container does not
	}
	return answer.Exit, nil
}

func (c *Conn) exchange(ctx context.Context, step *Step) (reply, error) {
	stopper := stopper{conn: c}
	defer stopper.finish()
	if err := stopper.begin(ctx, step.encode(&c.config, !c.used), step.Stdin); err != nil {
		return reply{}, err
	}
	return c.receive(step, &stopper)
}

// receive reads all that the supervisor has to say of one step.
func (c *Conn) receive(step *Step, stopper *stopper) (reply, error) {
	refused := false
	answer, err := readReply(c.stdout, func(stream limits.Stream, data []byte) {
		if step.Output != nil && !refused && !step.Output(stream, data) {
			refused = true
			stopper.stop()
		}
	})
	answer.refused = refused
	if err == nil && step.Scrub {
		answer.Clean = c.awaitScrub()
		c.used = !answer.Clean
	}
	return answer, err
}

func (c *Conn) awaitScrub() (clean bool) {
	defer time.AfterFunc(grace, c.abort).Stop()
	kind, payload, err := readFrame(c.stdout)
	if err != nil || kind != frameClean {
		c.abort()
		return false
	}
	return string(payload) == "\x01"
}
