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
	// interpreters run a session's cells, by context.
	interpreters map[string]*interpreter

	tasks  []*task
	steps  map[uint32]*step
	series *series
	// sides are the processes beside the steps, oldest first, and calls counts the calls about them that are under way.
	sides    []*side
	calls    int
	arriving arrival
	// abilities and challenge are for the answer to a new worker.
	abilities wire.Abilities
	challenge []byte
	// kept holds a copy of each file of a compiled program, by its path.
	kept map[string]int
	// drains are pipes to which ended steps' background processes may still write.
	drains []int
	// restAt is when to give memory back, unless more work has come by then.
	restAt time.Time
}

// beforeRest is longer than the pause between a busy container's steps.
const beforeRest = 500 * time.Millisecond

// longestUngreeted is for a container whose stream stays open when its worker dies.
const longestUngreeted = 5 * time.Minute

func serve() error {
	s := &supervisor{steps: map[uint32]*step{}, kept: map[string]int{}, interpreters: map[string]*interpreter{}}
	for deadline := time.Now().Add(longestUngreeted); !s.greeted; {
		worker := []unix.PollFd{readable(incoming)}
		if poll(worker, deadline); worker[0].Revents == 0 {
			if time.Now().After(deadline) {
				return errHungUp
			}
			continue
		}
		if err := s.stream.receive(s.handle); err != nil {
			return err
		}
	}
	for fds := []unix.PollFd(nil); ; {
		if err := s.advance(); err != nil {
			return err
		}
		var err error
		if fds, err = s.sleep(fds[:0]); err != nil {
			return err
		}
	}
}

// greet sets the supervisor up, and answers once the zygote has started or failed to.
func (s *supervisor) greet(hello wire.Frame) (err error) {
	if hello.Kind != wire.Hello || hello.ID != wire.Version {
		return errors.New("the worker speaks another version of the protocol")
	}
	if err := wire.Decode(hello.Payload, &s.config); err != nil {
		return err
	}
	s.greeted, s.counters = true, openCounters(cgroupRoot)
	s.stream.marker = []byte(s.config.Marker)
	if s.children, err = newChildren(); err != nil {
		return err
	}
	if s.zygote, err = newZygote(s.children, &s.config); err != nil {
		return err
	}
	if s.folders, err = openFolders(&s.config); err != nil {
		return err
	}
	if err := errors.Join(harden(&s.config), unix.SetNonblock(outgoing, true)); err != nil {
		return err
	}
	go s.children.awaitChanges()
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
		s.stream.hurry()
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

// sleep sends what is due, polls once, and attends to all that is no task's.
func (s *supervisor) sleep(fds []unix.PollFd) ([]unix.PollFd, error) {
	wasFull := s.stream.full()
	blocked, err := s.stream.flush()
	if err != nil {
		return nil, err
	}
	const worker, deaths, news, room, firstDrain = 0, 1, 2, 3, 4
	fds = append(fds, readable(incoming), readable(s.children.changed), readable(s.zygote.socket), writable(none))
	wakeAt := s.stream.due
	if blocked {
		fds[room], wakeAt = writable(outgoing), never
	}
	if wasFull && !s.stream.full() {
		wakeAt = atOnce
	}
	giveUpAt := never
	if s.config.Grace > 0 {
		giveUpAt = s.stream.heard.Add(s.config.Grace)
	}
	wakeAt = earliest(wakeAt, s.rest(), giveUpAt)
	for _, fd := range s.drains {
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
	for i := range s.drains {
		if fds[firstDrain+i].Revents != 0 {
			if n, err := unix.Read(s.drains[i], scratch[:]); n <= 0 && !errors.Is(err, unix.EAGAIN) {
				release(&s.drains[i])
			}
		}
	}
	s.drains = slices.DeleteFunc(s.drains, func(fd int) bool { return fd == none })
	if fds[deaths].Revents != 0 {
		s.children.reap()
	}
	if fds[deaths].Revents|fds[news].Revents != 0 {
		s.zygote.hear()
	}
	if fds[worker].Revents != 0 {
		err = s.stream.receive(s.handle)
	} else if !giveUpAt.IsZero() && time.Now().After(giveUpAt) {
		err = errHungUp
	}
	return fds, err
}

// rest gives unused memory back once the container has been idle for a while, and returns when to call it next.
func (s *supervisor) rest() time.Time {
	switch now := time.Now(); {
	case len(s.steps)+s.calls > 0 || s.scrubber == nil: // which is made last in the greeting
		s.restAt = now.Add(beforeRest)
		return never
	case !s.restAt.IsZero() && now.After(s.restAt):
		s.restAt = never
		debug.FreeOSMemory()
	}
	return s.restAt
}
