package sessioncmd

import (
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/inside"
)

// printer passes a process's output on to the same streams of this one.
type printer struct {
	app *cli.App
	// next is the offset that should come next.
	next int64
}

func (p *printer) print(chunk inside.Chunk) error {
	if chunk.Offset > p.next {
		p.app.Noticef("%d bytes of output were no longer kept", chunk.Offset-p.next)
	}
	p.next = chunk.Offset + int64(len(chunk.Data))
	stream := p.app.Stdout
	if chunk.Stream == inside.Stderr {
		stream = p.app.Stderr
	}
	_, err := stream.Write(chunk.Data)
	return err
}

// feed writes all of a stream to a process, as it comes.
func feed(ctx context.Context, session *inside.Session, id string, stream io.Reader) error {
	for buffer := make([]byte, 256<<10); ; {
		n, err := stream.Read(buffer)
		if n > 0 {
			if err := session.Input(ctx, id, buffer[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func feedAndClose(ctx context.Context, session *inside.Session, id string, stream io.Reader) error {
	if err := feed(ctx, session, id, stream); err != nil {
		return err
	}
	return session.CloseInput(ctx, id)
}

// exitAs gives this process the exit code of one that has ended.
func exitAs(process *inside.Process) error {
	exit := &cli.ExitError{Code: process.ShellCode()}
	switch {
	case exit.Code == 0:
		return nil
	case process.TimedOut:
		exit.Err = errors.New("the process was killed at its timeout")
	case process.OutOfMemory:
		exit.Err = errors.New("the process ran out of memory")
	case process.OutOfDisk:
		exit.Err = errors.New("the process was stopped: its machine has used up budget.disk_bytes")
	}
	return exit
}

// interruptible wraps stdin so that a read returns when the context ends. The underlying
// read cannot be cancelled.
func interruptible(ctx context.Context, stdin io.Reader) io.Reader {
	reading, writing := io.Pipe()
	context.AfterFunc(ctx, func() { _ = writing.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(writing, stdin)
		_ = writing.CloseWithError(err)
	}()
	return reading
}
