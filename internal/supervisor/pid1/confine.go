//go:build linux

package main

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// confine is the tool that [wire.ConfineTool] describes. It returns only if it fails.
func confine(argv []string) error {
	runtime.LockOSThread() // capabilities belong to a thread
	if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SETPCAP, 0, 0, 0); err != nil {
		return during(wire.ConfineFailed, err)
	}
	program, err := findProgram(argv[0], ".", os.Getenv("PATH"))
	if err == nil {
		err = unix.Exec(program, argv, os.Environ())
	}
	return during(wire.ConfineFailed, during(argv[0], err))
}
