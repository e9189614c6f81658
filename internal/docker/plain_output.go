package docker

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sandq/sandq/internal/docker/engine"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// maxReport bounds a report of plain_step.sh, which a job can forge.
const maxReport = 256

// markedStream separates a program's output from the reports among it.
type markedStream struct {
	mark []byte
	held []byte
}

// split passes on all of data that cannot be part of an unfinished report.
func (m *markedStream) split(data []byte, output func([]byte), report func(string)) {
	data = append(m.held, data...)
	for {
		before, after, marked := bytes.Cut(data, m.mark)
		if !marked {
			// The mark's only NUL is its first byte.
			if at := bytes.LastIndexByte(data, 0); at >= 0 && bytes.HasPrefix(m.mark, data[at:]) {
				before = data[:at]
			}
		}
		if len(before) > 0 {
			output(before)
		}
		line, rest, complete := bytes.Cut(after, []byte(";"))
		if !complete && len(after) <= maxReport {
			m.held = bytes.Clone(data[len(before):])
			return
		}
		report(string(line))
		data = rest
	}
}

// stepWatcher follows the output of plain_step.sh.
type stepWatcher struct {
	streams [2]markedStream
	started chan time.Time
	done    chan struct{}

	mu       sync.Mutex // held while output is called, so that it never is after finish
	output   func(limits.Stream, []byte) bool
	ended    [2]bool
	finished bool
	reported bool
	exit     supervisor.Exit
}

func newStepWatcher(mark string, output func(limits.Stream, []byte) bool) *stepWatcher {
	marked := markedStream{mark: []byte("\x00" + mark)}
	return &stepWatcher{streams: [2]markedStream{marked, marked}, started: make(chan time.Time, 1), done: make(chan struct{}), output: output}
}

// read goes on past the step's end, so that background processes never block.
func (w *stepWatcher) read(source *engine.Frames) {
	buffer := make([]byte, 32<<10)
	for {
		kind, n, err := source.Next(buffer)
		stream := limits.Stderr
		if kind == stdcopy.Stdout {
			stream = limits.Stdout
		}
		w.mu.Lock()
		w.streams[stream].split(buffer[:n], func(data []byte) {
			if !w.finished && !w.ended[stream] && w.output != nil && !w.output(stream, data) {
				w.stop(supervisor.Stopped)
			}
		}, func(report string) { w.note(stream, report) })
		if err != nil {
			w.finish()
		}
		w.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (w *stepWatcher) note(stream limits.Stream, report string) {
	if w.finished {
		return
	}
	switch word, figures, _ := strings.Cut(report, " "); word {
	case "missing":
		w.exit.Cause = supervisor.NotFound
	case "start":
		select {
		case w.started <- time.Now():
		default:
		}
	case "end":
		if w.ended[stream] = true; stream == limits.Stdout {
			readFigures(figures, &w.exit)
		}
		if w.reported = w.ended[limits.Stdout] && w.ended[limits.Stderr]; w.reported {
			w.finish()
		}
	}
}

// readFigures reads the exit code, the number of kills for memory, and the
// user and system time.
func readFigures(figures string, exit *supervisor.Exit) {
	var kills int
	if _, err := fmt.Sscan(figures, &exit.Code, &kills); err != nil {
		exit.Code = 255
	}
	if exit.OutOfMemory = kills > 0; exit.OutOfMemory && exit.Code == 128+9 {
		exit.Code, exit.Signal = 0, 9
	}
	if fields := strings.Fields(figures); len(fields) == 4 {
		user, _ := time.ParseDuration(fields[2])
		system, _ := time.ParseDuration(fields[3])
		exit.CPU = user + system
	}
}

func (w *stepWatcher) stop(cause supervisor.Cause) {
	if !w.finished {
		w.exit, w.reported = supervisor.Exit{Cause: cause, Signal: 9}, true
		w.finish()
	}
}

func (w *stepWatcher) finish() {
	if !w.finished {
		w.finished = true
		close(w.done)
	}
}

// wait returns how the step ended; reported is false if its stream ended first.
func (w *stepWatcher) wait(ctx context.Context, runLimit time.Duration) (exit supervisor.Exit, reported bool) {
	var limit <-chan time.Time
	began, started, cause := time.Now(), w.started, supervisor.Stopped
	for waiting := true; waiting; {
		select {
		case began = <-started:
			if started = nil; runLimit > 0 {
				limit = time.After(runLimit)
			}
		case <-limit:
			cause, waiting = supervisor.RunLimitReached, false
		case <-ctx.Done():
			waiting = false
		case <-w.done:
			waiting = false
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stop(cause)
	w.exit.Wall = time.Since(began)
	return w.exit, w.reported
}
