//go:build linux

// Command pid1 is the supervisor: PID 1 of every container that runs steps.
//
// It shares its user, its memory limit and its pids limit with hostile code. So it has no signal
// handler, starts all its threads up front, never blocks on anything that a job controls, and
// streams files instead of buffering them.
//
// One loop polls every descriptor. Each step is a coroutine of that loop (see task), so nothing
// here needs a lock.
//
// After changing it, run "make supervisor".
package main

import (
	"errors"
	"os"
)

func main() {
	var err error
	switch {
	case len(os.Args) == 6 && os.Args[1] == "files":
		runFileTool(os.Args[2], os.Args[3], os.Args[4], os.Args[5])
	case len(os.Args) > 1:
		err = runTool(os.Args[1], os.Args[2:])
	case os.Getpid() != 1:
		err = errors.New("the supervisor must be PID 1: the container can have no init, and no other pid namespace")
	default:
		err = serve()
	}
	if err != nil && !errors.Is(err, errHungUp) {
		_, _ = os.Stderr.WriteString(err.Error() + "\n")
		os.Exit(1)
	}
}

// during prefixes an error with the action that failed. It returns nil for nil.
func during(action string, err error) error {
	if err == nil {
		return nil
	}
	return os.NewSyscallError(action, err)
}
