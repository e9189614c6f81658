//go:build linux

package oci

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
)

// pipes are the worker's ends of a process's stdin and stdout.
type pipes struct{ stdin, stdout *os.File }

func (p pipes) Read(buffer []byte) (int, error) { return p.stdout.Read(buffer) }
func (p pipes) Write(data []byte) (int, error)  { return p.stdin.Write(data) }
func (p pipes) Close() error                    { return errors.Join(p.stdin.Close(), p.stdout.Close()) }

// stream leads straight to the supervisor, with no process in between.
type stream struct {
	io.ReadWriteCloser
	handle *handle
	// bringer is the process that brought it to the supervisor, unless it is the first.
	bringer atomic.Pointer[exec.Cmd]
}

// newStream makes the handle's stream, in place of any other. It also returns the far stdin and stdout.
func (h *handle) newStream() (_ *stream, theirs []*os.File, err error) {
	var ours pipes
	theirs = make([]*os.File, 2)
	if theirs[0], ours.stdin, err = os.Pipe(); err == nil {
		ours.stdout, theirs[1], err = os.Pipe()
	}
	s := &stream{ReadWriteCloser: ours, handle: h}
	if err == nil && h.sandbox.tap != nil {
		s.ReadWriteCloser, err = h.sandbox.tap(ours)
	}
	if err != nil {
		closeAll(theirs[0], theirs[1], ours.stdin, ours.stdout)
		return nil, nil, err
	}
	if old := h.stream.Swap(s); old != nil {
		old.Abort()
	}
	return s, theirs, nil
}

func (s *stream) Write(data []byte) (int, error) {
	s.handle.kills.sample(s.handle.Cgroup)
	return s.ReadWriteCloser.Write(data)
}

// start starts the process that brings the stream. It stays until the supervisor or the worker drops that.
func (s *stream) start(argv []string, stdio []*os.File, more ...*os.File) error {
	bringer := exec.Command(argv[0], argv[1:]...)
	bringer.Stdin, bringer.Stdout, bringer.ExtraFiles = stdio[0], stdio[1], more
	bringer.Dir, bringer.Env = "/", []string{"GOMAXPROCS=1"}
	bringer.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := bringer.Start(); err != nil {
		return err
	}
	s.bringer.Store(bringer)
	return nil
}

func (s *stream) Abort() {
	_ = s.Close()
	if bringer := s.bringer.Swap(nil); bringer != nil {
		_ = bringer.Process.Kill()
		_ = bringer.Wait()
	}
}

func (s *stream) Explain(err error) error { return explain(err, s.handle.said()) }
