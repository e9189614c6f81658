//go:build linux

package main

import (
	"iter"
	"time"

	"golang.org/x/sys/unix"
)

// Special wake-up times.
var (
	never  time.Time
	atOnce = time.Now()
)

// task is a coroutine of the loop. It runs alone until it waits. It is resumed after every poll, so
// it must recheck what it is waiting for.
type task struct {
	resume func() (_ struct{}, alive bool)
	yield  func(struct{}) bool
	fds    []unix.PollFd
	wakeAt time.Time
}

func newTask(body func(*task)) *task {
	t := &task{}
	t.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
		t.yield = yield
		body(t)
	})
	return t
}

// wait returns by wakeAt, with the events of the descriptors in the order given.
func (t *task) wait(wakeAt time.Time, fds ...unix.PollFd) []unix.PollFd {
	t.wakeAt, t.fds = wakeAt, append(t.fds[:0], fds...)
	t.yield(struct{}{})
	return t.fds
}

// until waits for a condition that the loop itself updates, such as a process's exit.
func (t *task) until(done func() bool) {
	for !done() {
		t.wait(never)
	}
}

func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if first.IsZero() || (!t.IsZero() && t.Before(first)) {
			first = t
		}
	}
	return first
}

func poll(fds []unix.PollFd, wakeAt time.Time) {
	var timeout *unix.Timespec
	if !wakeAt.IsZero() {
		timeout = new(unix.NsecToTimespec(max(0, time.Until(wakeAt).Nanoseconds())))
	}
	_, _ = unix.Ppoll(fds, timeout, nil) // a failure leaves no events, and the caller polls again
}
