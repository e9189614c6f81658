package inside

import (
	"cmp"
	"crypto/rand"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/limits"
)

const (
	longestPath, longestUser = 4095, 256
	// maxArguments is the kernel's usual bound on a command and its variables together.
	maxArguments = 2 * limits.MiB
	// argumentOverhead is the pointer and the terminator that the kernel counts with each.
	argumentOverhead = 9
	largestTerminal  = 1<<16 - 1
)

// Command is a process to start.
type Command struct {
	// ID names it. The default is random.
	ID   string
	Argv []string
	Env  map[string]string
	// Dir may be relative to where the session's jobs start. Any User but the default needs a machine.
	Dir, User string
	// Stdin keeps it open for [Session.Input]; otherwise it is /dev/null.
	Stdin       bool
	MergeOutput bool
	// Terminal, unless it is zero, takes the place of all three streams.
	Terminal Size
	// Timeout, if positive, is how long it may run before it is killed with its descendants.
	Timeout time.Duration
	// Followed says that [Session.Follow] comes next, so that no output is lost before it does.
	Followed bool
}

// Size is a terminal's size.
type Size struct {
	Rows    int `json:"rows"`
	Columns int `json:"columns"`
}

// UsualSize is for a terminal whose user has not said.
var UsualSize = Size{Rows: 24, Columns: 80}

func (s Size) validate(field string) error {
	if min(s.Rows, s.Columns) < 1 || max(s.Rows, s.Columns) > largestTerminal {
		return invalid(field, "rows and columns must each be from 1 to %d", largestTerminal)
	}
	return nil
}

var validID = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$`)

func (c *Command) request() (wire.Request, error) {
	request := wire.Request{
		Op: wire.OpStart, Process: cmp.Or(c.ID, "p"+strings.ToLower(rand.Text()[:11])),
		Argv: c.Argv, Dir: c.Dir, User: c.User, Follows: c.Followed,
		OpenInput: c.Stdin, MergeOutput: c.MergeOutput, Terminal: wire.Size(c.Terminal), Timeout: c.Timeout,
	}
	if c.Terminal != (Size{}) {
		if err := c.Terminal.validate("terminal"); err != nil {
			return request, err
		}
		request.Env = []string{"TERM=xterm-256color"}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		if name == "" || strings.Contains(name, "=") {
			return request, invalid("env", "%.40q is not a variable's name", name)
		}
		request.Env = append(request.Env, name+"="+c.Env[name])
	}
	switch {
	case !validID.MatchString(request.Process) || strings.Trim(request.Process, "0123456789") == "":
		return request, invalid("id",
			"use up to 128 letters, digits, dots, dashes and underscores, and not only digits, which mean a pid")
	case len(c.Argv) == 0 || c.Argv[0] == "":
		return request, invalid("command", "is required")
	case c.Timeout < 0:
		return request, invalid("timeout_seconds", "must not be negative")
	}
	var total limits.Bytes
	for _, text := range slices.Concat(request.Argv, request.Env) {
		total += limits.Bytes(len(text) + argumentOverhead)
	}
	if total > maxArguments {
		return request, invalid("command", "has %d bytes with env; the limit is %v", total, maxArguments)
	}
	if err := checkTexts("command", int(limits.MaxArgument), request.Argv...); err != nil {
		return request, err
	}
	if err := checkTexts("env", int(limits.MaxArgument), request.Env...); err != nil {
		return request, err
	}
	if err := checkTexts("cwd", longestPath, c.Dir); err != nil {
		return request, err
	}
	return request, checkTexts("user", longestUser, c.User)
}

func checkTexts(field string, longest int, texts ...string) error {
	for _, text := range texts {
		if len(text) > longest {
			return invalid(field, "%.40q… has %d bytes; the limit is %d", text, len(text), longest)
		} else if strings.ContainsRune(text, 0) {
			return invalid(field, "contains a NUL byte")
		}
	}
	return nil
}
