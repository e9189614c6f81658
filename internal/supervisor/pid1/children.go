//go:build linux

package main

import (
	"bytes"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// process is one that the supervisor or its zygote started.
type process struct {
	pid   int
	ended bool
	// killIfStopped has the process killed if a signal ever stops it.
	killIfStopped bool
	status        unix.WaitStatus
	usage         unix.Rusage
}

func (p *process) alive() bool { return p != nil && !p.ended }

func (p *process) signal(signal unix.Signal) {
	if p.alive() {
		_ = unix.Kill(p.pid, signal)
	}
}

func cpuTime(usage *unix.Rusage) time.Duration {
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// children starts processes, and reaps them and all orphans.
type children struct {
	proc    int // the folder /proc
	watched map[int]*process
	// orphansCPU sums the CPU time of reaped processes that were not in watched.
	orphansCPU time.Duration
	// lastMark is the lowest mark given out so far; see marks.go.
	lastMark  uint64
	markLimit markLimit

	oomScore int
	ownScore []byte

	// Two eventfds: the loop signals asked to request the next child event, and awaitChanges
	// signals changed when there is one.
	asked, changed int
	starting       atomic.Bool
}

func newChildren() (*children, error) {
	c := &children{watched: map[int]*process{}, lastMark: firstMark, markLimit: chooseMarkLimit()}
	var errs [3]error
	c.proc, errs[0] = openFolder(unix.AT_FDCWD, "/proc")
	c.asked, errs[1] = unix.Eventfd(0, unix.EFD_CLOEXEC)
	c.changed, errs[2] = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	// Open it now: that is impossible once the supervisor is not dumpable.
	c.oomScore, _ = unix.Openat(c.proc, "self/oom_score_adj", unix.O_RDWR|unix.O_CLOEXEC, 0)
	c.ownScore = bytes.Clone(reread(c.oomScore))
	return c, during("watching processes", errors.Join(errs[:]...))
}

func notify(event int) { _, _ = unix.Write(event, []byte{1, 7: 0}) }
func reset(event int)  { _, _ = unix.Read(event, make([]byte, 8)) }

// awaitChanges replaces SIGCHLD, which would need a signal handler. It is the only goroutine that
// runs concurrently with the loop, and leaves the reaping to the loop.
func (c *children) awaitChanges() {
	const longestStart = 200 * time.Millisecond
	for asked := []unix.PollFd{readable(c.asked)}; ; {
		// ForkExec blocks the loop until the new process has called exec. If a background process
		// stops it before that, kill it, or the loop would hang.
		for c.starting.Load() {
			poll(asked, time.Now().Add(longestStart))
			if asked[0].Revents != 0 {
				break
			}
			for pid := waitID(unix.WSTOPPED | unix.WNOHANG); pid > 0; pid = waitID(unix.WSTOPPED | unix.WNOHANG) {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
		reset(c.asked)
		waitID(unix.WEXITED | unix.WSTOPPED | unix.WNOWAIT)
		notify(c.changed)
	}
}

// waitID returns the pid of a child whose state has changed, or zero.
func waitID(options int) int {
	var info unix.Siginfo
	_ = unix.Waitid(unix.P_ALL, 0, &info, options|unix.WALL, nil)
	const pidOffset = 16
	return int(*(*int32)(unsafe.Add(unsafe.Pointer(&info), pidOffset)))
}

func (c *children) reap() {
	reset(c.changed)
	for {
		var status unix.WaitStatus
		var usage unix.Rusage
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED|unix.WALL, &usage)
		switch p := c.watched[pid]; {
		case err != nil: // no children
			return
		case pid == 0:
			notify(c.asked)
			return
		case status.Stopped():
			if p != nil && p.killIfStopped {
				p.signal(unix.SIGKILL)
			}
		case p != nil:
			c.noteEnd(p, status, &usage)
		default:
			c.orphansCPU += cpuTime(&usage)
		}
	}
}

func (c *children) watch(pid int) *process {
	c.watched[pid] = &process{pid: pid}
	return c.watched[pid]
}

func (c *children) noteEnd(p *process, status unix.WaitStatus, usage *unix.Rusage) {
	p.ended, p.status, p.usage = true, status, *usage
	delete(c.watched, p.pid)
}

// command is a program to start, in a session of its own.
type command struct {
	argv []string
	// env adds to the container's environment.
	env []string
	dir string
	// files become its descriptors from 0 on.
	files []int
	// terminal makes the first of them its controlling terminal.
	terminal bool
	account  *account
	// privileged lets a machine's user pass over files' permissions.
	privileged bool
}

func (c *children) start(cmd command) (*process, error) {
	env := overlay(os.Environ(), slices.Concat(cmd.account.env(), cmd.env))
	program, err := findProgram(cmd.argv[0], cmd.dir, variable(env, "PATH"))
	if err != nil {
		return nil, err
	}
	attributes := syscall.ProcAttr{Dir: shorten(cmd.dir), Env: env}
	attributes.Sys = &syscall.SysProcAttr{Setsid: true, Setctty: cmd.terminal}
	if cmd.account != nil {
		attributes.Sys.Credential = &cmd.account.Credential
		if cmd.privileged && cmd.account.Uid != 0 {
			attributes.Sys.AmbientCaps = []uintptr{unix.CAP_DAC_OVERRIDE}
		}
		// The child changes user while it still shares our memory, which resets our dumpable flag
		// to the host's default.
		defer func() { _ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }()
	}
	for _, fd := range cmd.files {
		attributes.Files = append(attributes.Files, uintptr(fd))
	}
	if c.lastMark != firstMark { // other processes may be running
		c.starting.Store(true)
		notify(c.asked)
	}
	// The child inherits this score, so that the OOM killer picks it rather than PID 1.
	_, _ = unix.Pwrite(c.oomScore, []byte("1000"), 0)
	pid, err := syscall.ForkExec(program, cmd.argv, &attributes)
	_, _ = unix.Pwrite(c.oomScore, c.ownScore, 0)
	c.starting.Store(false)
	notify(c.asked)
	if err != nil {
		return nil, err
	}
	return c.watch(pid), nil
}

// findProgram searches as a shell in dir would.
func findProgram(name, dir, searchPath string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	failure := unix.ENOENT
	for folder := range strings.SplitSeq(searchPath, ":") {
		candidate := path.Join(folder, name)
		absolute := candidate
		if !path.IsAbs(candidate) {
			absolute = path.Join(dir, candidate)
		}
		var status unix.Stat_t
		if unix.Stat(absolute, &status) != nil {
			continue
		}
		if isRegular(&status) && unix.Access(absolute, unix.X_OK) == nil {
			return candidate, nil
		}
		failure = unix.EACCES
	}
	return "", failure
}

// overlay adds NAME=value pairs to an environment, in place of those of the same name.
func overlay(env, more []string) []string {
	if len(more) == 0 {
		return env
	}
	all := slices.Concat(env, more)
	seen := make(map[string]bool, len(all))
	slices.Reverse(all)
	all = slices.DeleteFunc(all, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		replaced := seen[name]
		seen[name] = true
		return replaced
	})
	slices.Reverse(all)
	return all
}

func variable(env []string, name string) string {
	for _, pair := range slices.Backward(env) {
		if value, found := strings.CutPrefix(pair, name+"="); found {
			return value
		}
	}
	return ""
}
