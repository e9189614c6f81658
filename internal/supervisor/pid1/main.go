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

	"github.com/sandq/sandq/internal/supervisor/wire"
)

func main() {
	var err error
	switch {
	case len(os.Args) == 6 && os.Args[1] == "files":
		runFileTool(os.Args[2], os.Args[3], os.Args[4], os.Args[5])
	case len(os.Args) == 3 && os.Args[1] == "stream":
		err = bringStream(os.Args[2])
	case len(os.Args) > 4 && os.Args[1] == wire.ServiceTool:
		err = runService(os.Args[2], os.Args[3], os.Args[4:])
	case len(os.Args) > 2 && os.Args[1] == wire.ConfineTool:
		err = confine(os.Args[2:])
	case len(os.Args) > 1:
		err = runTool(os.Args[1], os.Args[2:])
	case os.Getpid() != 1:
		err = errors.New("the supervisor must be PID 1: the container can have no init, and no other pid namespace")
	default:
		fillHostFiles()
		err = serve()
	}
	if err != nil && !errors.Is(err, errHungUp) {
		_, _ = os.Stderr.WriteString(err.Error() + "\n")
		os.Exit(1)
	}
}

// fillHostFiles names a machine whose engine has set up no network. Its root may change the files.
func fillHostFiles() {
	for _, name := range wire.HostFiles {
		if file, err := os.Lstat("/etc/" + name); err == nil && file.Mode().IsRegular() && file.Size() == 0 {
			content, _ := os.ReadFile(wire.OwnFolder + "/" + name)
			_ = os.WriteFile("/etc/"+name, content, 0o644)
		}
	}
}

// during prefixes an error with the action that failed. It returns nil for nil.
func during(action string, err error) error {
	if err == nil {
		return nil
	}
	return os.NewSyscallError(action, err)
}
