package supervisor

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sandq/sandq/limits"
)

// grace is how long a supervisor may take to end a stopped step, or to scrub,
// before its stream is aborted.
const grace = 10 * time.Second

// Conn is the worker's end of one supervisor's stream. It runs one step at a time.
type Conn struct {
	stdin     io.Writer
	stdout    *bufio.Reader
	abort     func()
	workspace bool

	hasInterpreter bool
	// used is true from a step's start until a scrub has shown the container clean.
	used bool
}

// Start sends the supervisor to a container that runs [Command], and waits
// until it is ready. abort must unblock both streams.
func Start(ctx context.Context, stdin io.Writer, stdout io.Reader, abort func(), config Config) (*Conn, error) {
	defer context.AfterFunc(ctx, abort)()
	conn := &Conn{stdin: stdin, stdout: newFrameReader(stdout), abort: abort, workspace: config.Workspace}
	if err := conn.greet(config); err != nil {
		return nil, fmt.Errorf("the supervisor did not start: %w", cmp.Or(ctx.Err(), err))
	}
	return conn, nil
}

func (c *Conn) greet(config Config) error {
	files, err := bundle(config)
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
	stopper.writing.Lock()
	defer stopper.finish()
	defer context.AfterFunc(ctx, stopper.stop)()
	err := c.send(step)
	stopper.writing.Unlock()
	if err != nil {
		return reply{}, err
	}

	wanted := step.Output != nil
	answer, err := readReply(c.stdout, func(stream limits.Stream, data []byte) {
		if wanted && !step.Output(stream, data) {
			wanted = false
			stopper.stop()
		}
	})
	if err == nil && step.Scrub {
		answer.Clean = c.awaitScrub()
		c.used = !answer.Clean
	}
	return answer, err
}

func (c *Conn) send(step *Step) error {
	request, stdin := step.encode(c.workspace, !c.used), step.Stdin
	c.used = true
	if len(stdin) <= largestFrame { // one message costs less than a copy this small
		request, stdin = append(request, stdin...), nil
	}
	_, err := c.stdin.Write(request)
	if err == nil && stdin != nil {
		_, err = c.stdin.Write(stdin)
	}
	return err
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

// stopper ends one step early, at most once, and never the step after it.
type stopper struct {
	conn *Conn
	once sync.Once
	// writing is held while the step's request is sent.
	writing  sync.Mutex
	watchdog *time.Timer
}

func (s *stopper) stop() {
	s.once.Do(func() {
		s.watchdog = time.AfterFunc(grace, s.conn.abort)
		s.writing.Lock()
		defer s.writing.Unlock()
		_, _ = s.conn.stdin.Write(stopRequest) // a broken stream fails the read too
	})
}

func (s *stopper) finish() {
	s.once.Do(func() {})
	if s.watchdog != nil {
		s.watchdog.Stop()
	}
}
