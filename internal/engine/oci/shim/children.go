//go:build linux

package shim

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// children holds the processes that [Spawn] started, until they are reaped.
var children = struct {
	sync.Mutex
	byPID map[int]*Child
}{byPID: map[int]*Child{}}

// Child is a process that the shim started.
type Child struct {
	PID   int
	ended chan unix.WaitStatus
}

// adoptOrphans makes the shim the parent of containers once their runtime has exited. The host's
// PID 1 may be the worker itself, which reaps nothing.
func adoptOrphans() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	go func() {
		for range ended {
			reap()
		}
	}()
}

func reap() {
	children.Lock()
	defer children.Unlock()
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if child := children.byPID[pid]; child != nil {
			delete(children.byPID, pid)
			child.ended <- status
		}
	}
}

// Spawn starts a program, in the shim, with the calling thread's namespaces. Files are its descriptors.
func Spawn(argv []string, files ...*os.File) (*Child, error) { return SpawnWith(nil, argv, files...) }

// SpawnWith is [Spawn] with more variables than PATH.
func SpawnWith(env, argv []string, files ...*os.File) (*Child, error) {
	attributes := syscall.ProcAttr{
		Dir: "/", Env: append(env, "PATH="+os.Getenv("PATH")), Sys: &syscall.SysProcAttr{Setsid: true},
	}
	for _, file := range files {
		attributes.Files = append(attributes.Files, file.Fd())
	}
	children.Lock()
	defer children.Unlock()
	pid, err := syscall.ForkExec(argv[0], argv, &attributes)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", argv[0], err)
	}
	return watch(pid), nil
}

func watch(pid int) *Child {
	children.byPID[pid] = &Child{pid, make(chan unix.WaitStatus, 1)}
	return children.byPID[pid]
}

// AwaitOrphan returns once a process that the shim has adopted has ended.
func AwaitOrphan(pid int) {
	children.Lock()
	var orphan *Child
	if unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil {
		orphan = watch(pid)
	}
	children.Unlock()
	if orphan != nil {
		<-orphan.ended
	}
}

// Wait fails unless the child exits with 0. If ctx ends first, it kills the child and its descendants.
func (c *Child) Wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, c.kill)()
	switch status := <-c.ended; {
	case status.Signaled():
		return fmt.Errorf("signal: %v", status.Signal())
	case status.ExitStatus() != 0:
		return fmt.Errorf("exit status %d", status.ExitStatus())
	}
	return nil
}

func (c *Child) kill() {
	children.Lock()
	defer children.Unlock()
	if children.byPID[c.PID] == c {
		stopped, _ := StopTree(c.PID)
		for _, pid := range append(stopped, c.PID) {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}
