package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// interruption is the cause of a context that a signal ended.
type interruption syscall.Signal

func (interruption) Error() string { return "interrupted" }

func (i interruption) exitCode() int { return exitSignalled + int(i) }

// OnSecondSignal makes a second signal call hurry, and a third end the process. By
// default the second ends it.
func (a *App) OnSecondSignal(hurry func()) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.onSecondSignal = append(a.onSecondSignal, hurry)
}

// hurry calls the function given to [App.OnSecondSignal], and reports whether there was one.
func (a *App) hurry() bool {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	for _, hurry := range a.onSecondSignal {
		go hurry()
	}
	return len(a.onSecondSignal) > 0
}

// watchSignals lasts as long as the process.
func (a *App) watchSignals() context.Context {
	// A closed pipe then fails the write, and the command gets to clean up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	signals := make(chan os.Signal, 3)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	next := func() interruption { return interruption((<-signals).(syscall.Signal)) }
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		cancel(next())
		last := next()
		if a.hurry() {
			last = next()
		}
		os.Exit(last.exitCode())
	}()
	return ctx
}
