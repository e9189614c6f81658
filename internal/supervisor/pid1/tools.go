//go:build linux

package main

import (
	"errors"
	"io"
	"os"
	"slices"
)

// runTool runs a small built-in command that the worker execs while it sets a container up, since
// the image may have no shell.
func runTool(name string, args []string) (err error) {
	switch {
	case name == "share":
		for _, folder := range args {
			err = errors.Join(err, os.Chmod(folder, os.ModeSticky|0o777))
		}
	case name == "find" && len(args) == 1:
		_, err = os.Stat(args[0])
	case name == "cat":
		_, err = os.Stdout.Write(readFirst(args))
	case name == "extend" && len(args) > 0:
		err = extend(args[0], args[1:])
	case name == "changes" && len(args) > 1:
		err = runChanges(args[0], args[1:])
	default:
		err = errors.New("unknown tool " + name)
	}
	return err
}

// readFirst returns the first of the files that can be read, or nothing.
func readFirst(names []string) []byte {
	for _, name := range names {
		if content, err := os.ReadFile(name); err == nil {
			return content
		}
	}
	return nil
}

// extend writes target as the first readable original, followed by stdin.
func extend(target string, originals []string) error {
	more, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	content := slices.Concat(readFirst(originals), []byte("\n"), more)
	return errors.Join(os.WriteFile(target, content, 0o644), os.Chmod(target, 0o644)) // whatever the umask
}
