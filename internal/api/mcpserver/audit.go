package mcpserver

import (
	"context"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/internal/audit"
)

// recorder writes a connection's audit log.
type recorder struct {
	log     *audit.Log
	user    string
	session *session
}

func (r recorder) begin(ctx context.Context, action string) (context.Context, *audit.Record) {
	ctx, record := r.log.Begin(ctx, "mcp", action)
	audit.NoteCaller(ctx, "", "", false)
	audit.Note(ctx, "os_user", r.user)
	audit.NotePlace(ctx, &r.session.scope)
	return ctx, record
}

// calls gives each call of a tool a line, whose action is the tool's name.
func (r recorder) calls(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		call, isCall := request.(*mcp.CallToolRequest)
		if !isCall {
			return next(ctx, method, request)
		}
		ctx, record := r.begin(ctx, fmt.Sprintf("%.64s", call.Params.Name))
		if r.log.Full() {
			record.End(audit.Failed)
			return nil, audit.ErrFull
		}
		result, err := next(ctx, method, request)
		switch answer, _ := result.(*mcp.CallToolResult); {
		case err != nil: // there is no such tool
			record.End(audit.Refused)
		case answer != nil && answer.GetError() != nil:
			record.End(audit.Failed)
		default:
			record.End(audit.OK)
		}
		return result, err
	}
}

func (r recorder) close() error {
	_, record := r.begin(context.Background(), "close-session")
	err := r.session.close()
	if err != nil {
		record.End(audit.Failed)
	} else {
		record.End(audit.OK)
	}
	return err
}
