//go:build linux

package main

import (
	"errors"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// supervisor is all the state of PID 1.
type supervisor struct {
	stream   stream
	config   wire.Config
	greeted  bool
	children *children
	counters counters
	folders  folders
	scrubber *scrubber
	zygote   *zygote
	tunnels  *tunnels
	// interpreters run a session's cells, by context.
	interpreters map[string]*interpreter

	tasks []*task
	// current is the step between Prepare and Done, if any.
	current *step
	series  *series
	// background holds the processes that calls have started, oldest first, and calls counts the
	// calls in progress.
	background []*bgProcess
	calls      int
	arriving   arrival
	// abilities are sent again to a worker that resumes the container.
	abilities wire.Abilities
	keeper    *keeper
	// kept caches each file of a compiled program in a memfd, by its path.
	kept map[string]int
	// leftovers are the output pipes of ended programs. They are read and discarded, so that
	// descendants that still write to them do not block.
	leftovers []int
	// trimAt is when to return free memory to the OS, unless more work has come by then.
	trimAt time.Time
}

// idleBeforeTrim is longer than the usual gap between a busy container's steps.
const idleBeforeTrim = 500 * time.Millisecond

func serve() error {
	s := &supervisor{kept: map[string]int{}, interpreters: map[string]*interpreter{}}
	for !s.greeted {
		poll([]unix.PollFd{readable(incoming)}, never)
		if err := s.stream.receive(s.handle); err != nil {
			return err
		}
	}
	for fds := []unix.PollFd(nil); ; {
		if err := s.advance(); err != nil {
			return err
		}
		var err error
		fds, err = s.sleep(fds[:0])
		if err != nil && s.keeper == nil {
			return err
		} else if err != nil {
			s.detach()
		}
	}
}

// greet handles Hello: it sets the supervisor up, and sends Ready once the zygote has started or failed to.
func (s *supervisor) greet(hello wire.Frame) (err error) {
	if hello.Kind != wire.Hello || hello.ID != wire.Version {
		return errors.New("the worker speaks another version of the protocol")
	}
	if err := wire.Decode(hello.Payload, &s.config); err != nil {
		return err
	}
	s.greeted, s.counters = true, openCounters(cgroupRoot)
	s.children, err = newChildren()
	if err != nil {
		return err
	}
	s.zygote, err = newZygote(s.children, &s.config)
	if err != nil {
		return err
	}
	s.folders, err = openFolders(&s.config)
	if err != nil {
		return err
	}
	if s.config.Machine {
		prepareMachine(&s.config)
	}
	s.tunnels, err = newTunnels(&s.stream, &s.config)
	if err != nil {
		return err
	}
	if err := errors.Join(harden(&s.config, s.children.markLimit), unix.SetNonblock(outgoing, true)); err != nil {
		return err
	}
	go s.children.awaitChanges()
	s.watchMemory()
	s.tasks = append(s.tasks, newTask(func(t *task) {
		if s.config.Zygote {
			s.zygote.start(t, func() bool { return false })
		}
		s.scrubber = newScrubber(&s.config)
		s.zygote.forkAhead()
		s.abilities = s.zygote.abilities
		s.abilities.NoReuse = s.scrubber.obstacle
		s.abilities.NoLoadFreeClock, s.abilities.NoOOMCounter = s.counters.missing()
		s.stream.send(wire.Ready, wire.Version, wire.Encode(&s.abilities))
		s.stream.flushSoon()
		s.tunnels.carry(t)
	}))
	return nil
}

// advance runs each task until it waits.
func (s *supervisor) advance() error {
	for next := 0; next < len(s.tasks) || s.series != nil; {
		if next == len(s.tasks) {
			if began, err := s.continueSeries(); !began || err != nil {
				return err
			}
		}
		if _, alive := s.tasks[next].resume(); alive {
			next++
		} else {
			s.tasks = slices.Delete(s.tasks, next, next+1)
		}
	}
	return s.zygote.badPreload
}

// sleep flushes the frames that are due, polls once, and handles the events that belong to no task.
func (s *supervisor) sleep(fds []unix.PollFd) ([]unix.PollFd, error) {
	wasFull, tunnelsWaited := s.stream.full(), s.tunnels.room() == 0
	blocked, err := s.stream.flush()
	if err != nil {
		return nil, err
	}
	const worker, childEvents, zygoteMessages, room, firstLeftover = 0, 1, 2, 3, 4
	fds = append(fds, readable(incoming), readable(s.children.changed), readable(s.zygote.socket), writable(none))
	wakeAt := s.stream.due
	if blocked {
		fds[room], wakeAt = writable(outgoing), never
	}
	if (wasFull && !s.stream.full()) || (tunnelsWaited && s.tunnels.room() > 0) {
		wakeAt = atOnce
	}
	wakeAt = earliest(wakeAt, s.trimMemory())
	for _, fd := range s.leftovers {
		fds = append(fds, readable(fd))
	}
	ours := len(fds)
	for _, t := range s.tasks {
		fds, wakeAt = append(fds, t.fds...), earliest(wakeAt, t.wakeAt)
	}

	poll(fds, wakeAt)

	theirs := fds[ours:]
	for _, t := range s.tasks {
		theirs = theirs[copy(t.fds, theirs):]
	}
	for i := range s.leftovers {
		if fds[firstLeftover+i].Revents != 0 {
			if n, err := unix.Read(s.leftovers[i], scratch[:]); n <= 0 && !errors.Is(err, unix.EAGAIN) {
				release(&s.leftovers[i])
			}
		}
	}
	s.leftovers = slices.DeleteFunc(s.leftovers, func(fd int) bool { return fd == none })
	if fds[childEvents].Revents != 0 {
		s.children.reap()
	}
	if fds[childEvents].Revents|fds[zygoteMessages].Revents != 0 {
		s.zygote.readMessages()
	}
	if fds[worker].Revents != 0 {
		err = s.stream.receive(s.handle)
	}
	return fds, err
}

// trimMemory returns free memory to the OS once the container has been idle for a while, and
// returns when to call it next.
func (s *supervisor) trimMemory() time.Time {
	switch now := time.Now(); {
	case s.current != nil || s.calls > 0 || s.scrubber == nil: // no scrubber yet: start-up has not finished
		s.trimAt = now.Add(idleBeforeTrim)
		return never
	case !s.trimAt.IsZero() && now.After(s.trimAt):
		s.trimAt = never
		debug.FreeOSMemory()
	}
	return s.trimAt
}
