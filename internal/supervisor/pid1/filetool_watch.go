//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// maxChanges bounds the changes that are kept between two requests.
const maxChanges = 10_000

var errTooManyChanges = errors.New("more than " + strconv.Itoa(maxChanges) + " changes were not read in time")

var changeKinds = map[uint32]wire.Change{
	unix.IN_CREATE: wire.Created, unix.IN_MOVED_TO: wire.Created,
	unix.IN_MODIFY: wire.Written, unix.IN_ATTRIB: wire.AttributesChanged,
	unix.IN_DELETE: wire.Removed, unix.IN_DELETE_SELF: wire.Removed,
	unix.IN_MOVED_FROM: wire.Renamed, unix.IN_MOVE_SELF: wire.Renamed,
}

type change struct {
	kind wire.Change
	path string
}

// watcher collects a folder's changes from inotify.
type watcher struct {
	root      string
	recursive bool
	inotify   int
	// folders maps each of inotify's watch descriptors to its path.
	folders map[int]string
	changes []change
	// upload is the name of the upload that the last event moved away, if it did.
	upload string
	// failure is kept until the next request, so that its sender hears of it.
	failure error
}

// watch answers each request on stdin, as [wire.ToolWatch] describes.
func (t *fileTool) watch(root string, recursive bool) error {
	w := &watcher{root: root, recursive: recursive, folders: map[int]string{}}
	var err error
	w.inotify, err = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err == nil {
		w.failure = w.add(root, false)
	} else {
		w.failure = during("starting inotify", err)
	}
	for {
		for t.in.Buffered() == 0 && !w.collect(t.buffer, -1) {
		}
		request, err := t.in.ReadByte()
		if err != nil {
			return err
		}
		// A change that was made before the request is already in the kernel's queue.
		w.collect(t.buffer, 0)
		if request == wire.WatchWait && len(w.changes) == 0 && w.failure == nil {
			w.collect(t.buffer, wire.LongestWait)
		}
		if err := w.answer(t, request); err != nil {
			return err
		}
	}
}

// collect waits for a change or a request, for ever if the time is negative. It reports whether a request has come.
func (w *watcher) collect(buffer []byte, wait time.Duration) (requested bool) {
	fds, milliseconds := []unix.PollFd{readable(unix.Stdin), readable(w.inotify)}, -1
	if wait >= 0 {
		milliseconds = int(wait.Milliseconds())
	}
	if w.failure != nil {
		fds = fds[:1]
	}
	for {
		if _, err := unix.Poll(fds, milliseconds); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	for full := true; full && w.failure == nil; {
		n, _ := unix.Read(w.inotify, buffer)
		full = n > len(buffer)-unix.SizeofInotifyEvent-2*unix.NAME_MAX
		for events := buffer[:max(0, n)]; len(events) > 0 && w.failure == nil; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(events[4*i:]) } // wd, mask, cookie, len
			end := unix.SizeofInotifyEvent + int(field(3))
			w.take(int(int32(field(0))), field(1), string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")))
			events = events[end:]
		}
	}
	return fds[0].Revents != 0
}

func (w *watcher) take(descriptor int, mask uint32, name string) {
	folder, watched := w.folders[descriptor]
	kind := changeKinds[mask&^unix.IN_ISDIR]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		w.failure = errTooManyChanges
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, descriptor)
	}
	if !watched || kind == wire.Unchanged || (name == "" && folder != w.root) { // a subfolder's parent reports it
		return
	}
	changed := path.Join(folder, name)
	if w.takeUpload(kind, changed) {
		return
	}
	w.note(kind, changed)
	switch {
	case !w.recursive || mask&unix.IN_ISDIR == 0 || name == "":
	case kind == wire.Renamed:
		w.drop(changed)
	case kind == wire.Created:
		if err := w.add(changed, true); w.failure == nil && !vanished(err) {
			w.failure = err
		}
	}
}

// takeUpload hides an upload's own name, and reports its arrival as a write.
func (w *watcher) takeUpload(kind wire.Change, changed string) bool {
	upload, name := w.upload, path.Base(changed)
	w.upload = ""
	switch {
	case strings.HasPrefix(name, uploadPrefix):
		if kind == wire.Renamed {
			w.upload = name
		}
		return true
	case upload == "" || kind != wire.Created:
		return false
	case strings.HasPrefix(upload, uploadOfNew):
		w.note(wire.Created, changed)
		w.note(wire.AttributesChanged, changed) // E2B's clients count on the change of owner that its server makes
	}
	w.note(wire.Written, changed)
	return true
}

func vanished(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

func (w *watcher) note(kind wire.Change, name string) {
	switch next, count := (change{kind, name}), len(w.changes); {
	case count > 0 && w.changes[count-1] == next:
	case count == maxChanges:
		w.failure = errTooManyChanges
	default:
		w.changes = append(w.changes, next)
	}
}

// add watches a folder, and those below it if the watcher is recursive. A new
// folder may have been filled before its watch began, so its content counts as changes.
func (w *watcher) add(folder string, isNew bool) error {
	var mask uint32 = unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
	for event := range changeKinds {
		mask |= event
	}
	watchOne := func(name string) error {
		descriptor, err := unix.InotifyAddWatch(w.inotify, name, mask)
		if errors.Is(err, unix.ENOSPC) {
			return during(name, errors.New("the host's fs.inotify.max_user_watches is used up"))
		} else if err == nil {
			w.folders[descriptor] = name
		}
		return during(name, err)
	}
	if err := watchOne(folder); err != nil || !w.recursive {
		return err
	}
	return walk(folder, "", 0, func(name, _ string, kind fs.FileMode) error {
		if isNew {
			w.note(wire.Created, name)
			if kind.IsRegular() {
				w.note(wire.Written, name)
			}
		}
		if kind.IsDir() {
			return watchOne(name)
		}
		return nil
	})
}

// drop ends the watches of a folder that was moved, since they would report its old path.
func (w *watcher) drop(folder string) {
	for descriptor, name := range w.folders {
		if strings.HasPrefix(name+"/", folder+"/") {
			_, _ = unix.InotifyRmWatch(w.inotify, uint32(descriptor))
			delete(w.folders, descriptor)
		}
	}
}

func (w *watcher) answer(t *fileTool, request byte) error {
	if w.failure != nil {
		return w.failure
	}
	var changes []change
	if request != wire.WatchCheck {
		changes, w.changes = w.changes, nil
	}
	for _, changed := range changes {
		entry, err := t.describe(changed.path, changed.path)
		if err != nil || changed.kind == wire.Removed || changed.kind == wire.Renamed {
			entry = &wire.FileEntry{Path: changed.path, Gone: true}
		}
		entry.Change = changed.kind
		if err := wire.WriteEntry(t.out, entry); err != nil {
			return err
		}
	}
	if err := wire.WriteEntry(t.out, &wire.FileEntry{Path: w.root}); err != nil {
		return err
	}
	return t.out.Flush()
}
