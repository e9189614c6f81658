//go:build linux

package main

import (
	"errors"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	// After a read smaller than smallRead, reading pauses for coalesceDelay, so that each small
	// write does not wake the supervisor.
	smallRead, coalesceDelay = 512, 500 * time.Microsecond
	// largestPipe is the most that a pipe can hold. Reading stops there once a step has ended, so
	// that a background process that keeps writing cannot prolong it.
	largestPipe = 1 << 20
	endOfText   = 4 // Control-D
)

var outputKinds = [3]wire.Kind{1: wire.Stdout, 2: wire.Stderr}

func (st *step) onTerminal() bool { return st.spec.Terminal != wire.Size{} }

func (st *step) openStreams() (err error) {
	defer func() { st.account.give(st.theirs[:]...) }()
	if st.onTerminal() {
		return st.openTerminal()
	}
	if st.spec.LiveInput {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		st.theirs[0], st.ours[0] = ends[0], ends[1]
		if err := unix.SetNonblock(st.ours[0], true); err != nil {
			return err
		}
	}
	if st.ours[1], st.theirs[1], err = outputPipe(); err != nil {
		return err
	}
	if st.spec.MergeOutput {
		st.theirs[2], err = duplicate(st.theirs[1])
	} else {
		st.ours[2], st.theirs[2], err = outputPipe()
	}
	return err
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

func (st *step) openTerminal() (err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if st.ours[1], err = unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0); err != nil {
		return err
	}
	number, err := unix.IoctlGetUint32(st.ours[1], unix.TIOCGPTN)
	errs := []error{err, unix.IoctlSetPointerInt(st.ours[1], unix.TIOCSPTLCK, 0)}
	for i := range st.theirs {
		st.theirs[i], err = unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
		errs = append(errs, err)
	}
	st.ours[0], err = duplicate(st.ours[1])
	st.resize()
	return errors.Join(append(errs, err)...)
}

// resize does nothing to a step that has no terminal.
func (st *step) resize() {
	size := unix.Winsize{Row: uint16(st.spec.Terminal.Rows), Col: uint16(st.spec.Terminal.Columns)}
	_ = unix.IoctlSetWinsize(st.ours[1], unix.TIOCSWINSZ, &size)
}

// serve passes on signals and input, waits once, and relays the output that has come.
func (st *step) serve(wakeAt time.Time, also ...unix.PollFd) {
	for _, signal := range st.signals {
		if unix.Kill(-st.process.pid, signal) != nil { // a forked child may not lead its group yet
			st.process.signal(signal)
		}
	}
	st.signals = nil
	st.feed()

	fds := append(make([]unix.PollFd, 0, 4), writable(none), readable(none), readable(none))
	if len(st.input) > 0 {
		fds[0] = writable(st.ours[0])
	}
	if time.Now().Before(st.coalesceUntil) {
		wakeAt = earliest(wakeAt, st.coalesceUntil)
	} else if !st.stream.full() {
		fds[1], fds[2] = readable(st.ours[1]), readable(st.ours[2])
	}
	events := st.task.wait(wakeAt, append(fds, also...)...)
	for i := 1; i <= 2; i++ {
		if events[i].Revents != 0 && st.relay(i) < smallRead && !st.spec.LiveInput {
			st.coalesceUntil = time.Now().Add(coalesceDelay)
		}
	}
}

// feed writes as much of the live input as the program has room for.
func (st *step) feed() {
	if len(st.input) > 0 {
		n, err := unix.Write(st.ours[0], st.input)
		if errors.Is(err, unix.EAGAIN) && (st.request == none || st.programBegan()) {
			release(&st.theirs[0]) // the program has started, and our copy of its end would hide that it has closed stdin
		} else if err != nil && !errors.Is(err, unix.EAGAIN) {
			n = len(st.input) // nobody will read it
		}
		if st.input = st.input[max(0, n):]; len(st.input) == 0 {
			st.stream.send(wire.InputTaken, st.id, nil)
			st.stream.flushSoon()
		}
	}
	if st.inputEnded && len(st.input) == 0 && st.ours[0] != none {
		if st.onTerminal() {
			_, _ = unix.Write(st.ours[0], []byte{endOfText})
		}
		release(&st.ours[0])
	}
}

// relay sends one read from an output stream, and returns its size.
func (st *step) relay(stream int) int {
	n, err := unix.Read(st.ours[stream], scratch[:])
	if n <= 0 {
		if !errors.Is(err, unix.EAGAIN) { // a terminal that was hung up
			release(&st.ours[stream])
		}
		return 0
	}
	st.relayed += n
	st.stream.send(outputKinds[stream], st.id, scratch[:n])
	if st.spec.LiveOutput {
		st.stream.flushSoon()
	}
	return n
}

func (st *step) awaitRoom() { st.task.until(func() bool { return !st.stream.full() }) }

// closeStreams relays the remaining output and closes the streams. In a session, background
// processes may go on writing, so the output pipes move to drains.
func (st *step) closeStreams() {
	for stream := 1; stream <= 2; stream++ {
		for total, n := 0, 1; n > 0 && total < largestPipe && st.ours[stream] != none; total += n {
			st.awaitRoom()
			n = st.relay(stream)
		}
		if st.spec.Retain && st.ours[stream] != none {
			st.drains, st.ours[stream] = append(st.drains, st.ours[stream]), none
		}
	}
	for i := range st.ours {
		release(&st.ours[i], &st.theirs[i])
	}
	release(&st.request)
}
