//go:build linux

package main

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// upload is a file that is being received. It is written straight to disk or tmpfs, since the
// supervisor's memory counts against the job's limit.
type upload struct {
	wire.FileHeader
	fd      int
	written int64
}

// prepare handles Prepare: it creates a step and its folders. A failure between here and Run is
// reported in the step's Exit, not as a protocol error.
func (s *supervisor) prepare(frame wire.Frame) error {
	st := newStep(s, frame.ID)
	if err := wire.Decode(frame.Payload, &st.spec); err != nil {
		return err
	}
	if st.spec.Mode != wire.Transfer && len(st.spec.Argv) == 0 {
		return wire.ErrProtocol
	}
	s.current = st
	if !st.spec.UsesKept {
		for path, fd := range s.kept {
			release(&fd)
			delete(s.kept, path)
		}
	}
	var err error
	st.account, err = s.accountFor(st.spec.User)
	st.blame("user", err)
	st.note(wire.HomeFolder, s.makeHome())
	st.folders.owner, st.folders.owned = st.account, st.spec.Folder
	if st.spec.Given {
		st.blame("cwd", enterable(st.spec.Folder))
	} else {
		st.note(st.spec.Folder, st.folders.make(st.spec.Folder))
	}
	if st.spec.Fresh && st.unprepared == nil {
		st.note(st.spec.Folder, st.folders.empty(st.spec.Folder))
	}
	if !st.spec.LiveInput {
		// Stdin is a file, as with "<": programs can stat its size, and a large one cannot deadlock
		// as a pipe could.
		st.theirs[0], err = memoryFile("stdin", nil)
		st.note("stdin", err)
	}
	return nil
}

// makeHome creates $HOME. In a machine, where each user has its own, it creates the default user's
// working folder instead.
func (s *supervisor) makeHome() error {
	if !s.config.Machine {
		return s.folders.make(wire.HomeFolder)
	}
	if folders := s.folders; enterable(s.config.Folder) != nil {
		folders.owner, _ = s.accountFor("")
		folders.owned = s.config.Folder
		_ = folders.make(s.config.Folder) // a failure is reported by the step that needs the folder
	}
	return nil
}

func enterable(folder string) error {
	return during(folder, unix.Access(shorten(folder)+"/.", unix.X_OK))
}

// blame is like note, but also records which of the job's fields caused the failure.
func (st *step) blame(field string, err error) {
	if st.unprepared == nil && err != nil {
		st.unprepared, st.blamed = err, field
	}
}

// note keeps the first reason why the step cannot run.
func (st *step) note(subject string, err error) {
	st.blame("", during(subject, err))
}

// supply takes a frame of the step's files or stdin, or the Run that follows them.
func (st *step) supply(frame wire.Frame) error {
	file := &st.upload
	missing := file.Size - file.written
	if frame.Kind == wire.Data {
		if int64(len(frame.Payload)) > missing || missing == 0 {
			return wire.ErrProtocol
		}
		st.note(file.Path, writeAt(file.fd, frame.Payload, file.written))
		file.written += int64(len(frame.Payload))
		if st.uploadsHarness() {
			st.harness = append(st.harness, frame.Payload...)
			st.zygote.lastHarness = st.harness
		}
		st.finishFile()
		return nil
	}
	if missing > 0 {
		return wire.ErrProtocol
	}
	switch frame.Kind {
	case wire.File:
		return st.beginFile(frame.Payload)
	case wire.Stdin:
		st.note("stdin", writeAt(st.theirs[0], frame.Payload, st.stdinSize))
		st.stdinSize += int64(len(frame.Payload))
	default:
		st.running = true
		st.tasks = append(st.tasks, newTask(st.run))
	}
	return nil
}

func (st *step) beginFile(header []byte) (err error) {
	st.upload = upload{fd: none}
	st.filesBegun++
	file := &st.upload
	if err := wire.Decode(header, &file.FileHeader); err != nil {
		return err
	}
	switch file.Origin {
	case wire.Sent:
		if st.blamed != "" { // making the file would make the folder too
			break
		}
		file.fd, err = st.folders.create(file.Path, file.Executable)
	case wire.SentToKeep:
		if _, twice := st.kept[file.Path]; twice {
			return wire.ErrProtocol
		}
		file.fd, err = memoryFile("kept", nil)
		st.kept[file.Path] = file.fd
	case wire.Kept:
		file.written = file.Size
		if st.uploadsHarness() {
			st.harness = st.zygote.lastHarness
		}
	}
	st.note(file.Path, err)
	st.finishFile()
	return nil
}

func (st *step) uploadsHarness() bool {
	return st.spec.Harness && st.upload.Path == st.spec.Source && st.filesBegun == 1
}

// finishFile closes the upload, or copies it from the cache, once all of it has arrived.
func (st *step) finishFile() {
	switch file := &st.upload; {
	case file.written < file.Size:
	case file.Origin == wire.Sent:
		release(&file.fd)
	default:
		st.note(file.Path, st.copyKept(&file.FileHeader))
	}
}

// copyKept gives the step a copy of its own, which it may change as it likes.
func (st *step) copyKept(file *wire.FileHeader) error {
	original, found := st.kept[file.Path]
	if !found {
		return errors.New("it was not kept")
	}
	fd, err := st.folders.create(file.Path, file.Executable)
	defer release(&fd)
	for offset := int64(0); err == nil && offset < file.Size; {
		var n int
		n, err = unix.Sendfile(fd, original, &offset, int(file.Size-offset))
		if n == 0 && err == nil {
			return errors.New("its kept copy is incomplete")
		}
	}
	return err
}
