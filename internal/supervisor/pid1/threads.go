//go:build linux

package main

import (
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// The loop keeps the first thread, so that every step inherits from the same one.
func init() { runtime.LockOSThread() }

// calmRuntime lets the timers of all other threads run late. The runtime's
// monitor would otherwise wake every 20 µs while a step runs, which doubles the supervisor's CPU time.
func calmRuntime() {
	const slack, usualSlack = 10 * time.Millisecond, 0
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, uintptr(slack), 0); errno == 0 {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, usualSlack, 0, 0, 0)
	}
}

// startThreads leaves the runtime with exactly wire.Threads, and returns their ids. Go aborts if it
// cannot make a thread, as at a full pids limit; but it never ends an idle one, and needs about half of these.
func startThreads() ([]int, error) {
	runtime.GOMAXPROCS(2) // the loop, and awaitChanges
	tasks, err := openFolder(unix.AT_FDCWD, "/proc/self/task")
	if err != nil {
		return nil, err
	}
	defer unix.Close(tasks)
	for {
		threads, err := listNumbers(tasks)
		planned, _ := runtime.ThreadCreateProfile(nil)
		switch {
		case err != nil:
			return nil, err
		case len(threads) < planned: // one is on its way
			pause()
		case len(threads) == wire.Threads:
			return threads, nil
		case len(threads) < wire.Threads:
			addThreads(tasks)
		default: // the runtime added some of its own meanwhile, and each would cost the jobs a pid
			endThread(tasks)
		}
	}
}

// addThreads occupies one thread after another, until the runtime has had to make enough.
func addThreads(tasks int) {
	var holders sync.WaitGroup
	defer holders.Wait()
	release := make(chan struct{})
	defer close(release)
	for threads, err := listNumbers(tasks); err == nil && len(threads) < wire.Threads; threads, err = listNumbers(tasks) {
		held := make(chan struct{})
		holders.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			close(held)
			<-release
		})
		<-held
	}
}

func endThread(tasks int) {
	ending := make(chan int)
	go func() {
		runtime.LockOSThread() // a goroutine that ends so takes its thread with it
		ending <- unix.Gettid()
	}()
	for thread := <-ending; ; pause() {
		if threads, _ := listNumbers(tasks); !slices.Contains(threads, thread) {
			return
		}
	}
}

func pause() { poll(nil, time.Now().Add(100*time.Microsecond)) }
