package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

var errFault = errors.New("the supervisor failed")

// reply accumulates the supervisor's frames about one step. It rejects frames that are out of order
// or over their size limits.
type reply struct {
	Exit
	step   *Step
	ending wire.Ending
	report []byte
	// refused is true once the step's Output has returned false.
	refused      bool
	exited, done bool
	// missing is how many bytes of the current file are still to come, and collected the total size
	// of all files.
	missing, collected int64
}

// receive reads the frames of one step, up to Done.
func (e *exchange) receive(step *Step) (*reply, error) {
	taken := make(chan struct{}, 1)
	if step.Input != nil {
		go e.feed(step.Input, taken)
	}
	first, err := e.next()
	if err != nil {
		return nil, err
	}
	return e.receiveFrom(first, step, taken)
}

func (e *exchange) receiveFrom(frame wire.Frame, step *Step, taken chan<- struct{}) (_ *reply, err error) {
	r := &reply{step: step}
	for ; err == nil; frame, err = e.next() {
		wasRefused := r.refused
		err = r.take(frame)
		if err != nil || r.done {
			break
		}
		switch {
		case r.refused && !wasRefused:
			e.stop(false)
		case frame.Kind == wire.InputTaken:
			select {
			case taken <- struct{}{}:
			default:
			}
		case frame.Kind == wire.Exit && len(step.Collect) == 0: // only the scrub is left
			defer time.AfterFunc(grace, e.conn.abort).Stop()
		}
	}
	if r.Cause == NotPrepared {
		e.conn.setKept(nil) // the supervisor's cached artifacts may be incomplete
	}
	if err != nil && r.exited { // the exit is known, so keep it, but discard the container
		e.conn.abort()
		r.finish(&wire.Cleanup{Abandoned: len(step.Collect) > 0})
		return r, nil
	}
	return r, err
}

// ran is false if the step never got as far as its program.
func (r *reply) ran() bool { return r.Cause != NotPrepared && r.Cause != NotFound }

func (r *reply) take(frame wire.Frame) error {
	if r.exited {
		return r.takeAfterExit(frame)
	}
	switch frame.Kind {
	case wire.Stdout, wire.Stderr:
		stream := limits.Stdout
		if frame.Kind == wire.Stderr {
			stream = limits.Stderr
		}
		r.refused = r.refused || (r.step.Output != nil && !r.step.Output(stream, frame.Payload))
	case wire.InputTaken:
	case wire.Report:
		if r.step.Mode != Cell || len(r.report)+len(frame.Payload) > wire.LargestReport {
			return wire.ErrProtocol
		}
		r.report = append(r.report, frame.Payload...)
	case wire.Exit:
		return r.takeExit(frame.Payload)
	default:
		return wire.ErrProtocol
	}
	return nil
}

func (r *reply) takeExit(payload []byte) error {
	end := &r.ending
	if err := wire.Decode(payload, end); err != nil {
		return err
	}
	if end.Cause == wire.Fault {
		return fmt.Errorf("%w: %s", errFault, printable(end.Detail))
	}
	r.Exit = Exit{
		Cause: end.Cause, Detail: fmt.Sprintf("%.500s", end.Detail), Code: end.Code, Signal: end.Signal,
		OutOfMemory: end.OutOfMemory,
		Wall:        plausible(end.Wall.Seconds()), CPU: plausible(end.CPU.Seconds()),
		MaxRSS: limits.Bytes(end.PeakBytes),
	}
	r.Delayed = min(end.Delayed, r.Wall)
	if end.Field == "user" || end.Field == "cwd" {
		r.Field = end.Field
	}
	if len(r.report) > 0 {
		var cell struct {
			jobs.CellOutput
			Code       uint8    `json:"code"`
			Value      *string  `json:"value"`
			Figures    [][]byte `json:"figures"`
			CPUSeconds float64  `json:"cpu_seconds"`
			MaxRSSKiB  uint32   `json:"max_rss_kib"`
		}
		if json.Unmarshal(r.report, &cell) != nil {
			return wire.ErrProtocol
		}
		r.Code, r.Value, r.Figures, r.CellOutput = int(cell.Code), cell.Value, cell.Figures, cell.CellOutput
		r.CPU, r.MaxRSS = plausible(cell.CPUSeconds), limits.Bytes(cell.MaxRSSKiB)*limits.KiB
	}
	r.exited = true
	return nil
}

// plausible converts an untrusted duration. One that is out of range becomes zero, so that sums
// cannot overflow.
func plausible(seconds float64) time.Duration {
	if limits.Seconds(seconds).Validate() != nil {
		return 0
	}
	return limits.Seconds(seconds).Duration()
}

func (r *reply) takeAfterExit(frame wire.Frame) error {
	switch size := int64(len(frame.Payload)); {
	case frame.Kind == wire.File && r.missing == 0 && len(r.Files) < limits.MaxFiles:
		var file wire.FileHeader
		if wire.Decode(frame.Payload, &file) != nil || file.Size > int64(r.step.CollectLimit)-r.collected {
			return wire.ErrProtocol
		}
		r.missing, r.collected = file.Size, r.collected+file.Size
		r.Files = append(r.Files, File{Path: file.Path, Data: make([]byte, 0, file.Size), Executable: file.Executable})
	case frame.Kind == wire.Data && size > 0 && size <= r.missing:
		last := &r.Files[len(r.Files)-1]
		last.Data, r.missing = append(last.Data, frame.Payload...), r.missing-size
	case frame.Kind == wire.Done:
		var cleanup wire.Cleanup
		if wire.Decode(frame.Payload, &cleanup) != nil || (r.missing > 0 && !cleanup.Abandoned) {
			return wire.ErrProtocol
		}
		r.finish(&cleanup)
	default:
		return wire.ErrProtocol
	}
	return nil
}

// finish keeps the files that are complete and have valid paths, and says why any are left out.
func (r *reply) finish(cleanup *wire.Cleanup) {
	r.done, r.Clean = true, cleanup.Clean && r.step.Scrub
	received := r.Files
	if r.missing > 0 {
		received = received[:len(received)-1]
	}
	r.Files = nil
	for _, file := range received {
		if fs.ValidPath(file.Path) && file.Path != "." {
			r.Files = append(r.Files, file)
		} else {
			r.LeftOut = fmt.Sprintf("%.200q is not a UTF-8 path inside the job's folder", file.Path)
		}
	}
	switch {
	case cleanup.Abandoned:
		r.LeftOut = "the job's time ran out, or its container was lost, before its files were collected"
	case cleanup.TooMany:
		r.LeftOut = fmt.Sprintf("more than %d files matched", limits.MaxFiles)
	case cleanup.TooLarge != "":
		r.LeftOut = fmt.Sprintf("%.200q would take the files past %v", cleanup.TooLarge, r.step.CollectLimit)
	}
}
