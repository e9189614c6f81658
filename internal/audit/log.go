package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Stdout is the name that stands for standard output.
const Stdout = "-"

const (
	// maxUnwritten is how much may wait for a failing disk before the log is [Log.Full]. Past twice that, lines are
	// only counted.
	maxUnwritten = 16 << 20
	retryPause   = time.Second
	// closeWait bounds the wait for an output that blocks.
	closeWait = 5 * time.Second
	// Callers without a token get so many lines at once, and then so many a second.
	strangerBurst, strangerRate = 1000, 10
)

// ErrFull is why a request is refused while the log is [Log.Full].
var ErrFull = errors.New("the audit log cannot be written; the server's own log says why")

// Log is safe for concurrent use. No request waits for it.
type Log struct {
	format    slog.Handler
	output    *output
	strangers *rate.Limiter
}

// Open appends to a file, or with [Stdout] writes to stdout. logger is told when writing fails.
func Open(path string, stdout io.Writer, logger *slog.Logger) (*Log, error) {
	destination := io.WriteCloser(keptOpen{stdout})
	if path != Stdout {
		file := &rotatingFile{path: path}
		if err := file.reopen(); err != nil {
			return nil, fmt.Errorf("cannot open the audit log: %w", err)
		}
		destination = file
	}
	o := &output{to: destination, logger: logger, wake: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan error, 1)}
	go o.run()
	return &Log{format: newFormat(o), output: o, strangers: rate.NewLimiter(strangerRate, strangerBurst)}, nil
}

func newFormat(to io.Writer) slog.Handler {
	return slog.NewJSONHandler(to, &slog.HandlerOptions{ReplaceAttr: func(_ []string, field slog.Attr) slog.Attr {
		switch field.Key {
		case slog.LevelKey:
			return slog.Attr{}
		case slog.MessageKey:
			field.Key = "action"
		}
		return field
	}})
}

// Full reports whether so much is unwritten that no new request should be served.
func (l *Log) Full() bool {
	l.output.mu.Lock()
	defer l.output.mu.Unlock()
	return len(l.output.unwritten) >= maxUnwritten
}

// Close writes what is left, or says that it could not.
func (l *Log) Close() error {
	close(l.output.closing)
	select {
	case err := <-l.output.closed:
		return err
	case <-time.After(closeWait):
		return errors.New("the end of the audit log is lost, since its output does not take it")
	}
}

// output takes whole lines, and keeps them until they are written.
type output struct {
	to            io.WriteCloser
	logger        *slog.Logger
	wake, closing chan struct{}
	closed        chan error
	// torn is set if the last write ended within a line. It belongs to run.
	torn bool

	mu        sync.Mutex
	unwritten []byte
	// skipped counts the lines that were left out since the last that said so.
	skipped int
}

func (o *output) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.unwritten) >= 2*maxUnwritten {
		o.skipped++
		return len(line), nil
	}
	o.noteGap()
	o.unwritten = append(o.unwritten, line...)
	select {
	case o.wake <- struct{}{}:
	default:
	}
	return len(line), nil
}

func (o *output) skip() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.skipped++
}

// noteGap is called under the lock.
func (o *output) noteGap() {
	if o.skipped > 0 {
		now := time.Now().UTC().Format(time.RFC3339Nano)
		o.unwritten = fmt.Appendf(o.unwritten, `{"time":%q,"action":"gap","lines":%d}`+"\n", now, o.skipped)
		o.skipped = 0
	}
}

func (o *output) run() {
	var failure error
	for {
		wake, retry := o.wake, (<-chan time.Time)(nil)
		if failure != nil {
			wake, retry = nil, time.After(retryPause)
		}
		select {
		case <-wake:
		case <-retry:
		case <-o.closing:
			o.closed <- o.finish()
			return
		}
		err := o.flush()
		if err != nil && failure == nil {
			o.logger.Error("cannot write the audit log; its lines wait in memory", "error", err)
		} else if err == nil && failure != nil {
			o.logger.Warn("the audit log is being written again")
		}
		failure = err
	}
}

func (o *output) finish() error {
	o.mu.Lock()
	o.noteGap()
	o.mu.Unlock()
	if err := errors.Join(o.flush(), o.to.Close()); err != nil {
		return fmt.Errorf("the end of the audit log is lost: %w", err)
	}
	return nil
}

// flush writes a line that was cut short again, whole and on a line of its own.
func (o *output) flush() error {
	o.mu.Lock()
	lines := o.unwritten
	o.mu.Unlock()
	if len(lines) == 0 {
		return nil
	}
	if o.torn {
		if _, err := io.WriteString(o.to, "\n"); err != nil {
			return err
		}
	}
	written, err := o.to.Write(lines)
	whole := bytes.LastIndexByte(lines[:written], '\n') + 1
	o.torn = whole < written
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unwritten = o.unwritten[whole:]
	return err
}

type keptOpen struct{ io.Writer }

func (keptOpen) Close() error { return nil }

// rotatingFile follows its name: once the file has been moved or deleted, it makes another.
type rotatingFile struct {
	path string
	file *os.File
	info fs.FileInfo
}

func (f *rotatingFile) Write(data []byte) (int, error) {
	if now, err := os.Stat(f.path); err != nil || !os.SameFile(now, f.info) {
		if err := f.reopen(); err != nil {
			return 0, err
		}
	}
	return f.file.Write(data)
}

func (f *rotatingFile) reopen() error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	if f.file != nil {
		_ = f.file.Close() // all that it took was written
	}
	f.file, f.info = file, info
	return nil
}

func (f *rotatingFile) Close() error { return f.file.Close() }
