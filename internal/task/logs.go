package task

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sandq/sandq/limits"
)

// largestLog bounds what one program can put on this host's disk.
const largestLog = 64 * limits.MiB

// logs is where an attempt's output and artifacts go. Failing to keep them costs no reward.
type logs struct {
	// folder is empty if they are not kept. step is the subfolder of the current step.
	folder, step string
	failed       func(error)
}

func newLogs(all, task string, attempt int, failed func(error)) *logs {
	if all == "" {
		return &logs{}
	}
	l := &logs{folder: filepath.Join(all, url.PathEscape(task), strconv.Itoa(attempt)), failed: failed}
	l.note(os.RemoveAll(l.folder))
	return l
}

func (l *logs) kept() bool { return l.folder != "" }

func (l *logs) note(err error) {
	if err != nil {
		l.failed(err)
	}
}

func (l *logs) create(name string, flags int) (*os.File, error) {
	name = filepath.Join(l.folder, l.step, name)
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil { //nolint:gosec // the umask decides
		return nil, err
	}
	return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|flags, 0o666) //nolint:gosec // the umask decides
}

// log drops what is written to it if it has no file, or is full.
type log struct {
	file *os.File
	left int
}

func (l *logs) open(name string) *log {
	if !l.kept() {
		return &log{}
	}
	file, err := l.create(name, os.O_APPEND)
	l.note(err)
	return &log{file, int(largestLog)}
}

func (l *log) Write(data []byte) (int, error) {
	if l.file != nil {
		n, _ := l.file.Write(data[:min(l.left, len(data))])
		l.left -= n
	}
	return len(data), nil
}

func (l *log) Close() { _ = l.file.Close() }

// keepLogs copies one of the machine's folders in /logs, under its own name.
func (e *environment) keepLogs(ctx context.Context, folder string) {
	if e.attempt.logs.kept() {
		copied, _ := e.fetch(ctx, artifact{source: folder, destination: "/"}, nil)
		e.attempt.logs.save(path.Base(folder), copied)
		copied.close()
	}
}

// save writes a copy's regular files below a folder. With no links among them, none can lead out of it.
func (l *logs) save(folder string, s *spool) {
	if l.kept() && s != nil {
		l.note(l.extract(folder, s))
	}
}

func (l *logs) extract(folder string, s *spool) error {
	for archive := tar.NewReader(s.open()); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		name := path.Join("/", cmp.Or(s.destination, s.source), strings.TrimPrefix("/"+header.Name, s.source))
		file, err := l.create(filepath.Join(folder, name), os.O_TRUNC)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, archive)
		if err = cmp.Or(err, file.Close()); err != nil {
			return err
		}
	}
}
