//go:build linux

package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrNoUserNamespace means that the host gives this user no namespace in which to be root.
var ErrNoUserNamespace = errors.New("cannot make a user namespace")

// current is this process's shim, which is started at the first call and again if it has been killed.
var current struct {
	sync.Mutex
	process *os.Process
	control *net.UnixConn
}

// answer is the shim's one message on a call's own socket.
type answer struct {
	Output any
	Error  string
}

func call(ctx context.Context, name string, in any, files []*os.File, out any) error {
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer ours.Close()
	err = send(name, append([]*os.File{theirs}, files...))
	_ = theirs.Close()
	if err != nil {
		return err
	}
	reply := answer{Output: out}
	err = json.NewEncoder(ours).Encode(in)
	if err == nil {
		defer context.AfterFunc(ctx, func() { _ = ours.CloseWrite() })()
		err = json.NewDecoder(ours).Decode(&reply)
	}
	switch {
	case err != nil:
		return fmt.Errorf("the engine's shim ended during %q: %w", name, err)
	case reply.Error == "":
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%w: %s", context.Cause(ctx), reply.Error)
	}
	return errors.New(reply.Error)
}

func send(name string, files []*os.File) error {
	defer runtime.KeepAlive(files)
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	current.Lock()
	defer current.Unlock()
	if current.control != nil {
		_, _, err := current.control.WriteMsgUnix([]byte(name), unix.UnixRights(fds...), nil)
		if !errors.Is(err, unix.EPIPE) && !errors.Is(err, unix.ECONNRESET) {
			return err
		}
		stop()
	}
	if err := start(); err != nil {
		return err
	}
	_, _, err := current.control.WriteMsgUnix([]byte(name), unix.UnixRights(fds...), nil)
	return err
}

func start() error {
	ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	defer theirs.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return errors.Join(err, ours.Close())
	}
	defer null.Close()
	// In a session of its own, it survives a signal to this process's group.
	stage, attributes := serving, &syscall.SysProcAttr{Setsid: true}
	if os.Geteuid() != 0 {
		stage, attributes.Cloneflags = unmapped, unix.CLONE_NEWUSER
	}
	process, err := os.StartProcess(self, []string{processName, stage}, &os.ProcAttr{
		Dir: "/", Files: []*os.File{theirs, null, null}, Sys: attributes,
	})
	if err != nil {
		_ = ours.Close()
	} else {
		current.process, current.control = process, ours
	}
	if stage == serving {
		return err
	}
	if err == nil {
		err = mapIDs(process.Pid)
		if err == nil {
			_, err = ours.Write([]byte{0})
		}
		if err != nil {
			stop()
		}
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoUserNamespace, err)
	}
	return nil
}

// stop reaps a shim that has ended, or that has had no call.
func stop() {
	_ = current.control.Close()
	_, _ = current.process.Wait()
	current.control = nil
}

func socketPair(kind int) (ours *net.UnixConn, theirs *os.File, _ error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(fds[1]), "socket")
	ours, err = connection(os.NewFile(uintptr(fds[0]), "socket"))
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// connection closes the file.
func connection(socket *os.File) (*net.UnixConn, error) {
	defer socket.Close()
	conn, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}
