package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/api/shell"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

// refusalTime is how long /execute holds its headers, so that a cell that is refused on submission gets its
// status. The JavaScript SDK starts a cell's timeout only when they come.
const refusalTime = 100 * time.Millisecond

// line is one line of the answer to /execute.
type line = map[string]any

// formats maps a media type to its field in a result.
var formats = map[string]string{
	"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex",
	"image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg", "application/json": "json",
}

func (s *sandbox) pythonCell(in codeContext, code string) jobs.Job {
	job := s.session
	job.Code, job.Stateful, job.RequireState, job.OnOutputLimit = cmp.Or(code, "pass"), true, true, jobs.OutputTruncate
	if in.ID != defaultContext {
		job.Context, job.Cwd = in.ID, in.Cwd
	}
	return job
}

func (s *sandbox) bashCell(in codeContext, code string, variables map[string]string) (_ jobs.Job, err error) {
	job := s.session
	job.Language, job.Env, job.Cwd = bash, in.shell().Env(), in.Cwd
	job.RequireState, job.OnOutputLimit = true, jobs.OutputTruncate
	job.Code, err = shell.Script(code, variables)
	return job, err
}

// runCell returns an error for every result that is not the code's own doing.
func (s *sandbox) runCell(ctx context.Context, job jobs.Job, onOutput func(jobs.Chunk)) (jobs.Result, error) {
	result, err := s.Service.Run(ctx, service.Request{Caller: s.caller(), Job: job, Discard: true, OnOutput: onOutput})
	if err != nil || result.Status.IsVerdict() {
		return result, err
	}
	if _, err := s.lookUp(ctx); errors.Is(err, errGone) || result.ErrorField == "require_state" {
		return result, errGone
	} else if result.ErrorField == "session" {
		return result, errPaused
	} else if result.Status == jobs.Rejected {
		return result, result.Rejection()
	}
	return result, refuse(http.StatusServiceUnavailable, "the cell did not get a verdict (%s): %s", result.Status,
		result.Error)
}

// execute runs a cell. A hang-up interrupts it, and its variables stay.
func (h *Handler) execute(w http.ResponseWriter, r *http.Request) error {
	s, err := h.sandboxByToken(r)
	if err != nil {
		return err
	}
	job, err := s.readCell(r)
	if err != nil {
		return err
	}
	if session, err := s.lookUp(r.Context()); err != nil {
		return err
	} else if asleep(&session) {
		return errPaused
	}
	if err := job.Validate(); err != nil {
		return err
	}
	output := newCellOutput()
	var result jobs.Result
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		result, err = s.runCell(r.Context(), job, output.add)
	}()

	answer := &lineWriter{w: w}
	silence, partialLines := time.Tick(longestSilence), time.Tick(partialLineInterval)
	headersDue := time.After(refusalTime)
	for busy := true; busy; {
		select {
		case <-headersDue:
			answer.begin()
		case <-partialLines:
			output.releasePartialLines()
		case <-output.more:
			answer.write(output.take()...)
		case <-silence:
			answer.write(line{"type": "keepalive"})
		case <-ended:
			busy = false
		}
	}
	if errors.Is(err, errGone) && (answer.begun || result.Started) || err != nil && answer.begun {
		// The format has no way to say that the fault is not the code's. The SDKs ask
		// /health why the connection broke.
		panic(http.ErrAbortHandler)
	} else if err != nil {
		return err
	}
	answer.write(output.finish(&result)...)
	answer.write(resultLines(&result)...)
	return nil
}

func (s *sandbox) readCell(r *http.Request) (job jobs.Job, _ error) {
	var request struct {
		Code, Language string
		ContextID      string            `json:"context_id"`
		EnvVars        map[string]string `json:"env_vars"`
	}
	if err := s.decode(r, &request); err != nil {
		return job, err
	}
	if request.ContextID != "" && request.Language != "" {
		return job, refuse(http.StatusBadRequest, "give context_id or language, not both")
	}
	in, err := s.findContext(r.Context(), cmp.Or(request.ContextID, defaultContext))
	if request.Language != "" {
		in.Language, err = contextLanguage(request.Language)
	}
	if err != nil {
		return job, err
	} else if in.Language == bash {
		return s.bashCell(in, request.Code, request.EnvVars)
	}
	job = s.pythonCell(in, dedented(request.Code))
	job.Env = request.EnvVars
	return job, nil
}

// dedented takes the first line's indent off every line that has it, as E2B's IPython
// does. Callers write their cells in indented strings.
func dedented(code string) string {
	before := code[:len(code)-len(strings.TrimLeft(code, " \t\r\n"))]
	indent := before[strings.LastIndexByte(before, '\n')+1:]
	return strings.ReplaceAll("\n"+code, "\n"+indent, "\n")[1:]
}

// lineWriter knows whether the status has gone out, after which an error can only break the connection.
type lineWriter struct {
	w     http.ResponseWriter
	begun bool
}

func (l *lineWriter) begin() {
	if !l.begun {
		l.begun = true
		l.w.Header().Set("Content-Type", "application/x-ndjson")
		l.w.WriteHeader(http.StatusOK)
		flushing{l.w}.Flush()
	}
}

func (l *lineWriter) write(lines ...line) {
	if len(lines) == 0 {
		return
	}
	l.begin()
	for _, one := range lines {
		_ = json.NewEncoder(l.w).Encode(one) // a hang-up also ends the request's context
	}
	flushing{l.w}.Flush()
}

func resultLines(result *jobs.Result) (lines []line) {
	if result.Truncated {
		lines = append(lines, textLine("stderr", "[sandq: output past the sandbox's max_output_bytes was dropped]\n"))
	}
	for _, display := range result.Displays {
		lines = append(lines, displayLine(display, false))
	}
	for _, figure := range result.Figures {
		lines = append(lines, line{"type": "result", "is_main_result": false, "text": "<Figure>", "png": figure})
	}
	if result.Value != nil {
		main := displayLine(result.ValueFormats, true)
		main["text"] = unquoted(*result.Value)
		lines = append(lines, main)
	}
	if result.Status != jobs.Succeeded || result.StateLost {
		failure := failureOf(result)
		lines = append(lines,
			line{"type": "error", "name": failure.Name, "value": failure.Value, "traceback": failure.Traceback})
	}
	return append(lines, line{"type": "number_of_executions", "execution_count": result.ExecutionCount},
		line{"type": "end_of_execution"})
}

// unquoted drops the quotes of a string's repr, as E2B does. Callers parse that text.
func unquoted(repr string) string {
	if last := len(repr) - 1; last > 0 && repr[0] == repr[last] && (repr[0] == '\'' || repr[0] == '"') {
		return repr[1:last]
	}
	return repr
}

func displayLine(display jobs.Display, isMain bool) line {
	shown := line{"type": "result", "is_main_result": isMain}
	for kind, content := range display {
		if field := formats[kind]; field == "json" && json.Valid([]byte(content)) {
			shown[field] = json.RawMessage(content)
		} else if field != "" {
			shown[field] = content
		}
	}
	return shown
}

// failureOf gives a limit, or the interpreter's death, the name of an exception.
func failureOf(result *jobs.Result) jobs.Exception {
	if result.Status == jobs.Failed && result.Exception != nil {
		return *result.Exception
	}
	names := map[jobs.Status]string{
		jobs.TimedOut: "TimeoutError", jobs.OutOfMemory: "MemoryError", jobs.OutOfDisk: "OSError",
	}
	failure := jobs.Exception{
		Name: cmp.Or(names[result.Status], "SystemExit"), Value: cmp.Or(result.Error, result.Signal),
	}
	if failure.Value == "" && result.ExitCode != nil {
		failure.Value = fmt.Sprint(*result.ExitCode)
	}
	if result.StateLost {
		failure.Value += "; the interpreter ended, and its variables are gone"
	}
	failure.Traceback = failure.Name + ": " + failure.Value + "\n"
	return failure
}
