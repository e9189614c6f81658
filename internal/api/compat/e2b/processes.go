package e2b

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/inside"
)

// tagPrefix makes a process's tag its id.
const tagPrefix = "tag-"

func (h *Handler) addProcessRoutes() {
	const prefix = "/process.Process/"
	streaming(h, prefix+"Start", (*rpcCall).startProcess)
	streaming(h, prefix+"Connect", (*rpcCall).connectProcess)
	unary(h, prefix+"List", (*rpcCall).listProcesses)
	unary(h, prefix+"SendInput", (*rpcCall).sendInput)
	unary(h, prefix+"CloseStdin", (*rpcCall).closeStdin)
	unary(h, prefix+"SendSignal", (*rpcCall).sendSignal)
	unary(h, prefix+"Update", (*rpcCall).resize)
	h.refuseRPC(prefix+"StreamInput", notOffered("StreamInput", "use SendInput"))
}

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct{ Cols, Rows int }
}

func (t *terminal) size() inside.Size {
	if t == nil {
		return inside.Size{}
	}
	return inside.Size{Rows: t.Size.Rows, Columns: t.Size.Cols}
}

type startRequest struct {
	Process processConfig
	PTY     *terminal
	Tag     string
	// Stdin is true if absent.
	Stdin *bool
}

// selection is the request of every method that names a process.
type selection struct {
	Process struct {
		PID uint32
		Tag string
	}
	Input struct{ Stdin, PTY []byte }
	// Signal is a name or a number.
	Signal any
	PTY    *terminal
}

func (s *selection) id() string {
	if s.Process.Tag != "" {
		return tagPrefix + s.Process.Tag
	}
	return strconv.FormatUint(uint64(s.Process.PID), 10)
}

// startProcess leaves the process running if the caller hangs up, but not past the call's timeout.
func (c *rpcCall) startProcess(ctx context.Context, request *startRequest, send func(*processResponse) error) error {
	config := request.Process
	command := inside.Command{
		Argv: append([]string{config.Cmd}, config.Args...), Env: config.Envs, Dir: config.Cwd, User: c.user,
		Stdin: request.Stdin == nil || *request.Stdin, Terminal: request.PTY.size(), Timeout: timeLeft(ctx),
		Followed: true,
	}
	keepImagePath(&command)
	if request.PTY != nil && command.Terminal == (inside.Size{}) {
		command.Terminal = inside.UsualSize
	}
	if request.Tag != "" {
		command.ID = tagPrefix + request.Tag
	}
	process, err := c.inside().Start(ctx, command)
	if err != nil {
		return err
	}
	return c.follow(ctx, process, 0, send)
}

func (c *rpcCall) connectProcess(ctx context.Context, request *selection, send func(*processResponse) error) error {
	process, err := c.inside().Process(ctx, request.id())
	if errors.Is(err, fleet.ErrPaused) { // a look at one process never resumes a sandbox, but a listing may
		if _, err = c.inside().Processes(ctx); err == nil {
			process, err = c.inside().Process(ctx, request.id())
		}
	}
	if err != nil {
		return err
	}
	if !process.Running {
		return inside.ErrEnded
	}
	return c.follow(ctx, process, process.OutputBytes, send)
}

type processInfo struct {
	Config processConfig `json:"config"`
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
}

type processList struct {
	Processes []processInfo `json:"processes,omitempty"`
}

func (c *rpcCall) listProcesses(ctx context.Context, _ *empty) (*processList, error) {
	processes, err := c.inside().Processes(ctx)
	list := &processList{}
	for _, process := range processes {
		if !process.Running || len(process.Argv) == 0 || process.IsWatcher() {
			continue
		}
		config := processConfig{Cmd: process.Argv[0], Args: asGiven(process.Argv[1:]), Cwd: process.Dir}
		info := processInfo{Config: config, PID: process.PID}
		if tag, tagged := strings.CutPrefix(process.ID, tagPrefix); tagged {
			info.Tag = tag
		}
		list.Processes = append(list.Processes, info)
	}
	return list, err
}

func (c *rpcCall) sendInput(ctx context.Context, request *selection) (*empty, error) {
	return &empty{}, c.inside().Input(ctx, request.id(), append(request.Input.Stdin, request.Input.PTY...))
}

func (c *rpcCall) closeStdin(ctx context.Context, request *selection) (*empty, error) {
	return &empty{}, c.inside().CloseInput(ctx, request.id())
}

func (c *rpcCall) resize(ctx context.Context, request *selection) (*empty, error) {
	if request.PTY == nil {
		return &empty{}, nil
	}
	return &empty{}, c.inside().Resize(ctx, request.id(), request.PTY.size())
}

func (c *rpcCall) sendSignal(ctx context.Context, request *selection) (*empty, error) {
	switch request.Signal {
	case "SIGNAL_SIGKILL", 9.0:
		return &empty{}, c.inside().Signal(ctx, request.id(), "SIGKILL")
	case "SIGNAL_SIGTERM", 15.0:
		return &empty{}, c.inside().Signal(ctx, request.id(), "SIGTERM")
	default:
		return nil, refuse(http.StatusBadRequest, "signal: must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")
	}
}
