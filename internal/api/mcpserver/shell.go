package mcpserver

import (
	"context"
	_ "embed"
	"errors"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/jobs"
)

// Each command is a job with a bash of its own, so that a timeout or an exit does not affect later
// commands. The prelude carries the state between them.
//
//go:embed shell.bash
var prelude string

var shellEnv = map[string]string{"__sandq_prelude": prelude}

var escapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`)

// withState is one line, so that bash's messages number the command's own lines.
func withState(command string, save bool) string {
	const load = `eval "$__sandq_prelude"; `
	run := `eval $'` + escapes.Replace(command) + `'`
	if !save {
		return load + run
	}
	// The trap is for a command that exits, and the call for one that sets a trap of its own.
	return load + `trap '{ __sandq_save; } 2>/dev/null' EXIT; ` + run + `; { __sandq_status=$?; __sandq_save; } 2>/dev/null; exit $__sandq_status`
}

type shellInput struct {
	Command    string `json:"command" jsonschema:"One or more lines of bash."`
	Stdin      string `json:"stdin,omitempty" jsonschema:"The command's standard input."`
	Background bool   `json:"background,omitempty" jsonschema:"Leave it running, and return an id for read_process. It then has no timeout unless one is given."`
	timeoutInput
}

func (s *session) runShell(ctx context.Context, _ *mcp.CallToolRequest, in shellInput) (*mcp.CallToolResult, any, error) {
	if strings.ContainsRune(in.Command, 0) {
		return nil, nil, errors.New("command must have no NUL")
	}
	if in.Background {
		return s.startProcess(ctx, &in)
	}
	return s.runProgram(ctx, jobs.Job{
		Code: withState(in.Command, true), Language: "bash", Env: shellEnv, Stdin: in.Stdin, RunTimeoutSeconds: in.TimeoutSeconds,
	})
}
