//go:build linux

package main

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	maxRunning = 64
	// Caps on concurrent file tools, each of which takes a few of the jobs' pids. Tools that move
	// no content are quick, and get maxBriefTools extra places.
	maxTransfers, maxBriefTools = 4, 2
	// Caps on the number of ended processes that are remembered, and on their output. The oldest go first.
	maxEnded, maxEndedOutput = 64, 8 << 20
	// Ended processes that are still being read may exceed those caps, up to this many in all.
	maxEndedUnread = 96
	// maxBackground caps all entries, including ended file tools whose output has not been read.
	maxBackground = 256
	// longestDescription caps each text that is stored about a command.
	longestDescription = 2 << 10
)

func invalid(field string, err error) wire.Outcome {
	errno, _ := errors.AsType[unix.Errno](err)
	return wire.Outcome{Refusal: wire.Invalid, Field: field, Detail: abridge(err.Error())[0], Errno: int(errno)}
}

// findBackground looks a process up by id or pid. If a pid was reused, the newest process wins.
func (s *supervisor) findBackground(name string, transfer bool) *bgProcess {
	for _, p := range slices.Backward(s.background) {
		if p.transfer == transfer && (p.state.ID == name || strconv.Itoa(p.state.PID) == name) {
			return p
		}
	}
	return nil
}

// startBackground starts a process, or returns the refusal.
func (s *supervisor) startBackground(request *wire.Request) (*bgProcess, wire.Outcome) {
	transfer := request.Op == wire.OpTransfer
	namesake := s.findBackground(request.Process, transfer)
	if namesake != nil && !namesake.state.Ended {
		return nil, wire.Outcome{Refusal: wire.Taken}
	}
	if refusal := s.lackOfRoom(request); refusal != "" {
		return nil, wire.Outcome{Refusal: wire.Busy, Detail: refusal}
	}
	p := &bgProcess{step: newStep(s, 0), transfer: transfer, history: history{fd: none}, wanted: -1}
	p.calledAt = time.Now()
	p.spec = wire.Spec{Retain: true}
	outcome := p.start(request)
	release(&p.theirs[0], &p.theirs[1], &p.theirs[2])
	if outcome.Refusal != wire.NoRefusal {
		s.forget(p)
		return nil, outcome
	}
	if namesake != nil && !transfer {
		s.forget(namesake)
	}
	if request.Timeout > 0 {
		p.deadline = time.Now().Add(request.Timeout)
	}
	p.task = newTask(p.supervise)
	s.background, s.tasks = append(s.background, p), append(s.tasks, p.task)
	return p, outcome
}

func (s *supervisor) lackOfRoom(request *wire.Request) string {
	s.forgetOld()
	transfer, maxTools := request.Op == wire.OpTransfer, maxTransfers
	if !slices.Contains([]string{wire.ToolRead, wire.ToolWrite, wire.ToolPack, wire.ToolUnpack}, request.Argv[0]) {
		maxTools += maxBriefTools
	}
	count := 0
	for _, p := range s.background {
		if p.transfer == transfer && !p.state.Ended {
			count++
		}
	}
	switch {
	case transfer && count >= maxTools:
		return strconv.Itoa(count) + " file calls are under way"
	case count >= maxRunning:
		return strconv.Itoa(maxRunning) + " processes are running"
	case len(s.background) >= maxBackground:
		return "too many files are still being read"
	}
	return ""
}

func (p *bgProcess) start(request *wire.Request) wire.Outcome {
	var err error
	p.account, err = p.accountFor(request.User)
	if err != nil {
		return invalid("user", err)
	}
	_, _ = p.makeHome(), p.folders.make(p.config.Folder) // a failure is reported by whatever needs the folders
	cmd := command{argv: request.Argv, env: request.Env, dir: path.Join(p.config.Folder, request.Dir)}
	cmd.terminal = request.Terminal != wire.Size{}
	if path.IsAbs(request.Dir) {
		cmd.dir = path.Clean(request.Dir)
	}
	if p.transfer {
		cmd.argv, cmd.env, cmd.dir = wire.ToolCommand(p.config.Folder, request.Argv...), wire.ToolEnv(), "/"
		cmd.privileged = request.Privileged
	} else if err := enterable(cmd.dir); err != nil {
		return invalid("cwd", err)
	}
	if cmd.terminal {
		err = p.openTerminal(request.Terminal)
	} else {
		err = p.open(request.OpenInput, request.MergeOutput)
	}
	p.account.give(p.theirs[:]...)
	if err == nil && !p.transfer {
		p.history.fd, err = memoryFile("output", nil)
	}
	if err == nil && p.theirs[0] == none {
		p.theirs[0], err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return wire.Outcome{Refusal: wire.Busy, Detail: during("making the process's streams", err).Error()}
	}
	if p.transfer { // larger pipes let the tool keep working between calls
		_, _ = unix.FcntlInt(uintptr(p.ours[0]), unix.F_SETPIPE_SZ, maxPipeSize)
		_, _ = unix.FcntlInt(uintptr(p.ours[1]), unix.F_SETPIPE_SZ, maxPipeSize)
	}
	cmd.files = p.theirs[:]
	if !p.execute(cmd) {
		if p.ending.Cause == wire.NotFound {
			return invalid("command", during(cmd.argv[0], p.startErr))
		}
		return wire.Outcome{Refusal: wire.Busy, Detail: "the container has used up its pids, memory or open files"}
	}
	p.state = wire.ProcessState{
		ID: request.Process, Dir: abridge(cmd.dir)[0], User: abridge(variable(p.account.env(), "USER"))[0],
		Argv: abridge(cmd.argv...),
		PID:  p.process.pid, Terminal: cmd.terminal, StartedMicroseconds: time.Now().UnixMicro(),
	}
	p.state.User = cmp.Or(p.state.User, os.Getenv("USER"))
	return wire.Outcome{}
}

// abridge copies texts up to longestDescription, and marks where it cuts them.
func abridge(texts ...string) (short []string) {
	room := longestDescription
	for _, text := range texts {
		if len(text) >= room {
			return append(short, text[:room]+"...")
		}
		short, room = append(short, text), room-len(text)-1
	}
	return short
}

// forget releases and removes a process that has ended, or never started.
func (s *supervisor) forget(p *bgProcess) {
	p.close()
	release(&p.history.fd)
	p.history.start = p.history.end
	s.background = slices.DeleteFunc(s.background, func(other *bgProcess) bool { return other == p })
}

// forgetOld evicts the oldest ended processes beyond the caps, sparing those that are still being read.
func (s *supervisor) forgetOld() {
	count, size := 0, int64(0)
	for _, p := range slices.Backward(slices.Clone(s.background)) {
		if p.transfer || !p.state.Ended {
			continue
		}
		count, size = count+1, size+p.history.end-p.history.start
		beingRead := max(0, p.wanted) < p.history.end && time.Now().Before(p.heldUntil())
		if count > maxEndedUnread || ((count > maxEnded || size > maxEndedOutput) && !beingRead && p.callers == 0) {
			s.forget(p)
		}
	}
}
