package mcpserver

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/jobs"
)

const (
	maxFigures = 10
	tooLong    = "[Output was too long, so part of it is left out. Write it to a file, and read that in parts.]"
)

// reply has the content, then the notes.
func (o *outcome) reply(content ...mcp.Content) *mcp.CallToolResult {
	for _, note := range o.notes {
		content = append(content, text(note))
	}
	return &mcp.CallToolResult{Content: content, IsError: o.Status != jobs.Succeeded}
}

func text(words string) mcp.Content { return &mcp.TextContent{Text: words} }

// transcript is all that a program produced, and how it ended if not well.
func (o *outcome) transcript() *mcp.CallToolResult {
	if png, err := base64.StdEncoding.DecodeString(o.ValueFormats["image/png"]); err == nil && len(png) > 0 {
		o.Figures = append(o.Figures, png)
	}
	parts := []string{o.Stdout}
	if o.Stderr != "" {
		parts = append(parts, "[stderr]\n"+o.Stderr)
	}
	if o.Value != nil {
		parts = append(parts, "[value]\n"+*o.Value)
	}
	if o.Truncated {
		parts = append(parts, tooLong)
	}
	if extra := len(o.Figures) - maxFigures; extra > 0 {
		parts = append(parts, fmt.Sprintf("[%d more figures are left out.]", extra))
	}
	for _, denial := range o.Denials[:min(len(o.Denials), 10)] {
		parts = append(parts, fmt.Sprintf("[The sandbox refused a connection to %s: %s]", denial.Host, denial.Reason))
	}
	if o.Status != jobs.Succeeded {
		parts = append(parts, "["+o.failure()+"]")
	}
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	for i := range len(parts) - 1 {
		parts[i] = strings.TrimSuffix(parts[i], "\n")
	}
	content := []mcp.Content{text(cmp.Or(strings.Join(parts, "\n"), "[no output]"))}
	for _, figure := range o.Figures[:min(len(o.Figures), maxFigures)] {
		content = append(content, &mcp.ImageContent{MIMEType: "image/png", Data: figure})
	}
	return o.reply(content...)
}

// failure says what happened and what the model can do about it.
func (o *outcome) failure() string {
	switch {
	case o.Status == jobs.Failed && o.Signal != "":
		return "Killed by " + o.Signal
	case o.Status == jobs.Failed && o.ExitCode != nil:
		return fmt.Sprintf("Exit code %d", *o.ExitCode)
	case o.Status == jobs.TimedOut:
		return "Timed out: " + o.Error + ". Ask for a larger timeout_seconds, or run it in the background."
	case o.Status == jobs.OutOfMemory:
		return "Out of memory: " + o.Error + ". Work on less data at a time."
	case o.Status == jobs.OutOfDisk:
		return "Out of disk space: " + o.Error + ". Delete some files."
	case o.Status == jobs.Rejected:
		return "Not run: " + o.Error
	case o.Started:
		return fmt.Sprintf("The sandbox stopped it (%s): %s. It may have run in part.", o.Status, o.Error)
	default:
		return fmt.Sprintf(
			"The sandbox could not run it (%s): %s. The code is not at fault; try again.", o.Status, o.Error,
		)
	}
}
