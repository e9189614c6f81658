//go:build linux

package shim

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	self        = "/proc/self/exe"
	processName = "sandq-shim"
	// The shim's one argument is its stage. A program that starts before its ids are mapped has no
	// capabilities, so an unmapped shim waits for that and starts again.
	unmapped, serving = "unmapped", "serving"
	maxFiles          = 16
)

// Serve never returns in the shim, and does nothing in any other process. The package that imports
// all those that [Register] functions calls it from its init. cleanUp runs once the shim's process has
// ended, however that did, and its calls have returned. The shim then waits for [Later]'s work, unless it
// is told to stop.
func Serve(cleanUp ...func()) {
	if len(os.Args) != 2 || os.Args[0] != processName {
		return
	}
	if os.Args[1] == unmapped {
		if _, err := os.Stdin.Read([]byte{0}); err == nil {
			_ = unix.Exec(self, []string{processName, serving}, os.Environ())
		}
		unix.Exit(1)
	}
	inside = true
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0)
	// A service manager or Slurm signals all of a job's processes, and the worker still needs its shim to stop.
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	unix.Umask(0o022)
	adoptOrphans()
	if control, err := net.FileConn(os.Stdin); err == nil {
		serve(control.(*net.UnixConn))
	}
	for _, f := range cleanUp {
		f()
	}
	go func() {
		later.Wait()
		stop <- nil
	}()
	<-stop
	reap()
	unix.Exit(0)
}

var later sync.WaitGroup

// Later does work in the shim after the call that began it has returned.
func Later(work func()) { later.Go(work) }

func serve(control *net.UnixConn) {
	var calls sync.WaitGroup
	defer calls.Wait()
	name, rights := make([]byte, 64), make([]byte, unix.CmsgSpace(4*maxFiles))
	for {
		n, size, _, _, err := control.ReadMsgUnix(name, rights)
		if err != nil || n == 0 {
			return
		}
		if f, files := functions[string(name[:n])], receivedFiles(rights[:size]); len(files) > 0 {
			calls.Go(func() { respond(f, files[0], files[1:]) })
		}
	}
}

func receivedFiles(rights []byte) (files []*os.File) {
	messages, _ := unix.ParseSocketControlMessage(rights)
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "passed"))
		}
	}
	return files
}

func respond(f function, socket *os.File, files []*os.File) {
	closeFiles := func() {
		for _, file := range files {
			_ = file.Close()
		}
	}
	conn, err := connection(socket)
	if err != nil {
		closeFiles()
		return
	}
	defer conn.Close()
	var input json.RawMessage
	var reply answer
	if err = json.NewDecoder(conn).Decode(&input); err == nil {
		ctx, cancel := context.WithCancel(context.Background())
		go func() {
			_, _ = io.Copy(io.Discard, conn)
			cancel()
		}()
		reply.Output, err = f(ctx, input, files)
	}
	closeFiles()
	if err != nil {
		reply = answer{Error: err.Error()}
	}
	_ = json.NewEncoder(conn).Encode(&reply)
}
