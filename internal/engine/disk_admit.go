package engine

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/limits"
)

// What the worker itself sends to a machine is checked against the disk budget before it is written.

const whyBarred = "; it runs nothing until files are removed through the file API"

// upload is a file or an archive that is being sent. The watch's mutex guards it.
type upload struct {
	// unseen is what a file has so far, which no measurement finds until it is whole. An archive has none.
	unseen  limits.Bytes
	archive bool
	lastUse time.Time
}

// fits reports whether the machine has room for so much more. The caller holds mu.
func (w *diskWatch) fits(ctx context.Context, more limits.Bytes) bool {
	for id, value := range w.uploads.Range {
		if u := value.(*upload); time.Since(u.lastUse) < wire.TransferIdle {
			more += u.unseen
		} else {
			w.uploads.Delete(id)
		}
	}
	if w.size+w.grown+more <= w.budget || !w.measure(ctx) {
		return true
	}
	w.grown = 1 // so that the next reading acts on the measurement
	return w.size+more <= w.budget
}

// onDisk reports whether a path counts against the budget.
func (c *Container) onDisk(name string) bool {
	if c.parts.Supervisor.Workspace && !path.IsAbs(name) && !strings.HasPrefix(name, "~") {
		name = path.Join(supervisor.Workspace, name)
	}
	name = path.Clean(name)
	return !strings.HasPrefix(name, "/dev/") && (!c.parts.Supervisor.Workspace || !InWorkspace(name))
}

// refuseForDisk returns the exit of a step that may not start, and otherwise nil.
func (c *Container) refuseForDisk(ctx context.Context, step *supervisor.Step) *supervisor.Exit {
	w := c.disk
	if w == nil {
		return nil
	}
	var size limits.Bytes
	for _, file := range step.Files {
		if c.onDisk(path.Join(step.Folder, file.Path)) {
			size += limits.Bytes(len(file.Data))
		}
	}
	refusal := &supervisor.Exit{Cause: supervisor.Stopped, Detail: whyBarred}
	if !w.barred(ctx) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if size == 0 || w.fits(ctx, size) {
			return nil
		}
		refusal.Detail = "; the job's files do not fit"
	}
	w.overrun.Store(true)
	return refusal
}

// callWithinDisk passes a call on, unless it would take a machine past its budget.
func (c *Container) callWithinDisk(
	ctx context.Context, conn *supervisor.Conn, request wire.Request, input []byte,
) ([]byte, error) {
	w := c.disk
	switch {
	case w == nil:
	case request.Op == wire.OpStart && w.barred(ctx):
		return w.noSpace(whyBarred), nil
	case request.Op == wire.OpStart:
		c.wakeMonitor()
	case request.Op == wire.OpTransfer:
		if u := w.uploadOf(&request); u != nil {
			return w.send(ctx, conn, u, request, input)
		}
	}
	return conn.Call(ctx, request, input)
}

// uploadOf returns nil for any other transfer.
func (w *diskWatch) uploadOf(request *wire.Request) *upload {
	if argv := request.Argv; len(argv) > 1 && (argv[0] == wire.ToolWrite || argv[0] == wire.ToolUnpack) &&
		w.container.onDisk(argv[1]) {
		w.container.readUsage()
		w.uploads.Store(request.Process, &upload{archive: argv[0] == wire.ToolUnpack, lastUse: time.Now()})
	}
	found, _ := w.uploads.Load(request.Process)
	u, _ := found.(*upload)
	return u
}

// send passes on one call of an upload, or ends the upload.
func (w *diskWatch) send(
	ctx context.Context, conn *supervisor.Conn, u *upload, request wire.Request, input []byte,
) ([]byte, error) {
	size := limits.Bytes(len(input))
	if !w.reserve(ctx, u, size) {
		w.uploads.Delete(request.Process)
		_, err := conn.Call(ctx, wire.Request{Op: wire.OpTransfer, Process: request.Process, Signal: 9}, nil)
		return w.noSpace(""), err
	}
	frames, err := conn.Call(ctx, request, input)
	if err != nil {
		return nil, err
	}
	outcome := supervisor.OutcomeOf(frames)
	if outcome.Refusal != wire.NoRefusal {
		w.reserve(ctx, u, -size)
	}
	goesOn := !outcome.Done && request.Signal == 0
	if goesOn && (outcome.Refusal == wire.NoRefusal || outcome.Refusal == wire.InputFull) {
		return frames, nil
	}
	w.uploads.Delete(request.Process)
	if !outcome.Done {
		return frames, nil
	}
	if u.archive { // its blocks may be far more than its bytes
		w.container.readUsage()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.grown += u.unseen
	if u.archive && w.size >= w.budget {
		return w.noSpace(""), nil
	}
	return frames, nil
}

// reserve counts more bytes of an upload, if they fit. A negative size gives them back.
func (w *diskWatch) reserve(ctx context.Context, u *upload, size limits.Bytes) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	u.lastUse = time.Now()
	switch {
	case size > 0 && !w.fits(ctx, size):
		return false
	case u.archive:
		w.grown += max(0, size)
	default:
		u.unseen += size
	}
	return true
}

// noSpace is an answer in the supervisor's form.
func (w *diskWatch) noSpace(more string) []byte {
	why := fmt.Sprintf("its budget.disk_bytes is %v%s", w.budget, more)
	return wire.Append(nil, wire.Answer, 0, wire.Encode(&wire.Outcome{Refusal: wire.NoSpace, Detail: why}))
}
