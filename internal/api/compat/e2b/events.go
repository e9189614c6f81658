package e2b

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/sandq/sandq/internal/inside"
)

// longestSilence keeps proxies from closing a quiet stream.
const longestSilence = 30 * time.Second

type processResponse struct {
	Event processEvent `json:"event"`
}

// processEvent has one member set.
type processEvent struct {
	Start *startEvent `json:"start,omitempty"`
	// Data has one of the keys stdout, stderr and pty.
	Data      map[string][]byte `json:"data,omitempty"`
	End       *endEvent         `json:"end,omitempty"`
	KeepAlive *empty            `json:"keepalive,omitempty"`
}

type startEvent struct {
	PID int `json:"pid"`
}

type endEvent struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

// follow sends a process's events from the given offset of its output. The end
// event is sent only after all of that output, so part is never taken for the whole.
func (c *rpcCall) follow(
	ctx context.Context, process inside.Process, offset int64, send func(*processResponse) error,
) error {
	var sending sync.Mutex
	emit := func(event processEvent) error {
		sending.Lock()
		defer sending.Unlock()
		return send(&processResponse{event})
	}
	if err := emit(processEvent{Start: &startEvent{process.PID}}); err != nil {
		return err
	}
	seconds, _ := strconv.ParseUint(c.header.Get("Keepalive-Ping-Interval"), 10, 16)
	stop := every(min(cmp.Or(time.Duration(seconds)*time.Second, longestSilence), longestSilence), func() {
		_ = emit(processEvent{KeepAlive: &empty{}}) // a hang-up also ends the context
	})
	ended, err := c.inside().Follow(ctx, process.ID, offset, func(chunk inside.Chunk) error {
		if chunk.Offset != offset {
			return connect.NewError(connect.CodeDataLoss,
				fmt.Errorf("%d bytes of output were not read in time", chunk.Offset-offset))
		}
		offset += int64(len(chunk.Data))
		if process.Terminal {
			chunk.Stream = "pty"
		}
		return emit(processEvent{Data: map[string][]byte{chunk.Stream: chunk.Data}})
	})
	stop()
	if err != nil {
		return err
	} else if ended.TimedOut {
		return timedOut()
	}
	if why := whyKilled(&ended); why != "" { // the SDKs' exception shows stderr, and not the end's error
		stream := inside.Stderr
		if process.Terminal {
			stream = "pty"
		}
		note := fmt.Appendf(nil, "[sandq: killed: %s]\n", why)
		if err := emit(processEvent{Data: map[string][]byte{stream: note}}); err != nil {
			return err
		}
	}
	return emit(processEvent{End: endOf(&ended)})
}

func whyKilled(process *inside.Process) string {
	switch {
	case process.OutOfMemory:
		return "out of memory"
	case process.OutOfDisk:
		return "out of disk space"
	}
	return ""
}

func endOf(process *inside.Process) *endEvent {
	end := &endEvent{ExitCode: -1, Status: "signal: " + process.Signal}
	if process.ExitCode != nil {
		end = &endEvent{ExitCode: *process.ExitCode, Exited: true,
			Status: fmt.Sprintf("exit status %d", *process.ExitCode)}
	}
	if end.ExitCode != 0 {
		end.Error = end.Status
		if why := whyKilled(process); why != "" {
			end.Error += " (" + why + ")"
		}
	}
	return end
}

// every calls tick until stop is called, which waits for the last call.
func every(interval time.Duration, tick func()) (stop func()) {
	stopping := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
				tick()
			case <-stopping:
				return
			}
		}
	})
	return func() {
		close(stopping)
		running.Wait()
	}
}
