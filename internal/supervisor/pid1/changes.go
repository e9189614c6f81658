//go:build linux

package main

import (
	"errors"
	"io"
	"math"
	"os"
	"path"
	"strconv"

	"github.com/sandq/sandq/internal/supervisor/changes"
)

// runChanges saves, sends or restores a layer of files; package changes lists the actions.
func runChanges(action string, args []string) error {
	switch {
	case action == changes.ToolApply:
		target := changes.Target{Root: "/", Unprivileged: args[0] == "true", Skip: args[1:]}
		return changes.Unpack(changes.NewReader(os.Stdin, math.MaxInt64/2), target)
	case action == changes.ToolSend:
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		return printAndStay(func() error {
			_, err := io.Copy(os.Stdout, file)
			return err
		})
	case action == changes.ToolPrint:
		return printAndStay(func() error { return changes.Pack(os.Stdout, changes.ParseTrees(args)...) })
	case action == changes.ToolKeep && len(args) == 2:
		return keepChanges(os.Stdin, args[0], args[1])
	case action == changes.ToolPack && len(args) > 2:
		go endWithStdin()
		stream, packed := io.Pipe()
		go func() { _ = packed.CloseWithError(changes.Pack(packed, changes.ParseTrees(args[2:])...)) }()
		return keepChanges(stream, args[0], args[1])
	}
	return errors.New("unknown action " + action)
}

func endWithStdin() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}

// printAndStay returns only an error: once a container has ended, its engine may drop what a slow reader has left.
func printAndStay(write func() error) error {
	failed := make(chan error)
	go endWithStdin()
	go func() {
		if err := write(); err != nil {
			failed <- err
		}
	}()
	return <-failed
}

// keepChanges gives the file its name only once it has the whole stream.
func keepChanges(stream io.Reader, name, mostText string) error {
	most, err := strconv.ParseInt(mostText, 10, 64)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(path.Dir(name), "")
	if err != nil {
		return err
	}
	size, err := changes.Copy(file, stream, most)
	if err == nil {
		err = errors.Join(file.Sync(), file.Close())
	}
	if err == nil {
		err = os.Rename(file.Name(), name)
	}
	if err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	_, err = os.Stdout.WriteString(strconv.FormatInt(size, 10) + "\n")
	return err
}
