//go:build linux

package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// process is the folder of a detached process, with the files "pid" and "stderr".
//
// Its stderr is a FIFO, which is bounded with nobody to read it. The process also holds a lock through
// it, so anyone can tell that it runs, and that its pid is not yet another's.
type process string

func (p process) pidFile() string { return filepath.Join(string(p), "pid") }
func (p process) fifo() string    { return filepath.Join(string(p), "stderr") }
func (p process) running() bool   { return locked(p.fifo(), unix.LOCK_SH) }

// pid is zero until the process has started.
func (p process) pid() int {
	text, _ := os.ReadFile(p.pidFile())
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

// makeStderr returns the end to give the process, and one that keeps what it writes.
func (p process) makeStderr() (theirs *os.File, ours lastWords, err error) {
	// A runtime gives it to the container's user.
	if err := errors.Join(unix.Mkfifo(p.fifo(), 0o600), os.Chmod(p.fifo(), 0o666)); err != nil {
		return nil, lastWords{}, err
	}
	theirs, err = p.open(unix.O_RDWR)
	if err != nil {
		return nil, lastWords{}, err
	}
	ours.File, err = p.open(unix.O_RDONLY)
	if err == nil {
		err = unix.Flock(int(theirs.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		closeAll(theirs, ours.File)
	}
	return theirs, ours, err
}

// open returns an end of stderr that never blocks. One for reading hangs up when the process ends.
func (p process) open(mode int) (*os.File, error) {
	fd, err := unix.Open(p.fifo(), mode|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: p.fifo(), Err: err}
	}
	return os.NewFile(uintptr(fd), p.fifo()), nil
}

// kill returns once the process has ended.
func (p process) kill(ctx context.Context) error {
	return patiently(ctx, func() error {
		if !p.running() {
			return nil
		}
		pid := p.pid()
		if pid <= 0 {
			return fmt.Errorf("%s is still starting", p)
		}
		found, _ := os.FindProcess(pid) // with a pidfd, which no later process can take over
		defer func() { _ = found.Release() }()
		if !p.running() {
			return nil
		}
		if err := found.Kill(); errors.Is(err, os.ErrPermission) {
			return err
		}
		return fmt.Errorf("process %d of %s does not end", pid, p)
	})
}

// lastWords is the reading end of a process's stderr.
type lastWords struct{ *os.File }

// take returns the start of what has been written since the last call.
func (w lastWords) take() string {
	const longest = 4096
	buffer, n := make([]byte, 64<<10), 0
	if raw, err := w.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer) })
	}
	return strings.TrimSpace(strings.ToValidUTF8(string(buffer[:min(max(0, n), longest)]), "?"))
}

// explain appends what a process said to an error.
func explain(err error, said string) error {
	if err != nil && said != "" {
		return fmt.Errorf("%w; the container said: %s", err, said)
	}
	return err
}

// closeAll takes nil files too.
func closeAll[T io.Closer](files ...T) {
	for _, file := range files {
		_ = file.Close()
	}
}
