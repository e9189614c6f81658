package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/limits"
)

// A build runs in the server that was asked for it. Its status and log are a note, which any server can read.
const (
	longestBuild   = 2 * time.Hour
	statusLifetime = time.Hour
	// A build's note is saved every statusInterval if it has changed, and every statusBeat if not. One that is older
	// than statusSilence is that of a server which has stopped.
	statusInterval, statusBeat, statusSilence = 250 * time.Millisecond, 5 * time.Second, time.Minute
	statusFormat                              = 1
	// maxLog bounds the commands' output in a note, which every poll reads.
	maxLog     = 128 * limits.KiB
	maxLogLine = 2 * limits.KiB
	logPage    = 100
	// maxPending bounds one tenant's builds in this server, running or waiting.
	maxPending = 256
)

type logEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
}

type buildReason struct {
	Message string `json:"message"`
	Step    string `json:"step,omitzero"`
}

type buildStatus struct {
	Format  int          `json:"v"`
	Sandbox string       `json:"sandbox"`
	Status  string       `json:"status"`
	Reason  *buildReason `json:"reason,omitzero"`
	Log     []logEntry   `json:"log"`
	Saved   time.Time    `json:"saved"`
}

// buildReport keeps a build's note.
type buildReport struct {
	*client
	name string

	mu      sync.Mutex
	status  buildStatus
	changed bool
	// line is the start of one that has not ended, and logged counts towards maxLog.
	line   string
	logged int
}

func statusName(r *http.Request) string {
	return fmt.Sprintf("e2b build %q %q", templateName(r.PathValue("template")), r.PathValue("build"))
}

func (c *client) newReport(r *http.Request, sandbox, status string) *buildReport {
	first := buildStatus{Format: statusFormat, Sandbox: sandbox, Status: status}
	return &buildReport{client: c, name: statusName(r), status: first}
}

func (b *buildReport) save(ctx context.Context) error {
	b.mu.Lock()
	b.status.Saved, b.changed = time.Now(), false
	note, err := json.Marshal(&b.status)
	b.mu.Unlock()
	if err != nil {
		return err
	}
	return b.Service.SaveNote(ctx, b.caller(), b.name, note, statusLifetime)
}

func (b *buildReport) log(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for piece := range strings.Lines(text) {
		b.line += piece[:min(len(piece), max(0, int(maxLogLine)-len(b.line)))]
		if !strings.HasSuffix(piece, "\n") {
			continue
		}
		message := strings.TrimRight(b.line, "\r\n")
		if b.line = ""; b.logged > int(maxLog) {
			continue
		}
		const overhead = 64
		if b.logged += len(message) + overhead; b.logged > int(maxLog) {
			message = "the rest of the log is left out"
		}
		b.status.Log, b.changed = append(b.status.Log, logEntry{time.Now().UTC(), "info", message}), true
	}
}

func (b *buildReport) isDue() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.changed || time.Since(b.status.Saved) > statusBeat
}

// startBuild returns once the build's status can be read.
func (c *client) startBuild(r *http.Request, request service.BuildRequest) error {
	leave := c.pending.TryEnter(c.grant.Tenant, maxPending)
	if leave == nil {
		return refuse(http.StatusTooManyRequests, "a tenant may have %d builds under way; wait for some to end", maxPending)
	}
	report := c.newReport(r, request.Sandbox, "building")
	if err := report.save(r.Context()); err != nil {
		leave()
		return err
	}
	go func() {
		defer leave()
		report.follow(request)
	}()
	return nil
}

// follow runs the build, which outlasts its request.
func (b *buildReport) follow(request service.BuildRequest) {
	tooLong := build.Errorf(build.Limit, "the build took more than %v", longestBuild)
	ctx, stop := context.WithTimeoutCause(context.Background(), longestBuild, tooLong)
	var saving sync.WaitGroup
	saving.Go(func() {
		for fleet.Sleep(ctx, statusInterval) {
			if b.isDue() {
				_ = b.save(context.Background()) // the next turn tries again
			}
		}
	})
	request.Log = b.log
	_, err := b.Service.BuildImage(ctx, b.caller(), request)
	stop()
	saving.Wait()

	b.status.Status = "ready"
	if failure, ok := errors.AsType[*build.Error](err); ok {
		cause := strings.TrimPrefix(failure.Instruction+": "+failure.Reason, ": ")
		message := strings.TrimSpace(cause + "\n" + failure.Output)
		b.status.Status, b.status.Reason = "error", &buildReason{message, "base"}
		if failure.Line > 0 {
			b.status.Reason.Step = strconv.Itoa(failure.Line)
		}
	} else if errors.Is(err, fleet.ErrQuota) {
		b.status.Status, b.status.Reason = "error", &buildReason{Message: err.Error()}
	} else if err != nil {
		message := "a fault of sandq's, not of the template's: " + b.refusalFor(context.Background(), err).Message
		b.status.Status, b.status.Reason = "error", &buildReason{Message: message}
	}
	ctx, stop = context.WithTimeout(context.Background(), statusSilence)
	defer stop()
	for service.IsUnavailable(b.save(ctx)) && fleet.Sleep(ctx, statusInterval) {
	}
}

func (c *client) buildStatus(w http.ResponseWriter, r *http.Request) error {
	note, err := c.Service.Note(r.Context(), c.caller(), statusName(r))
	if err != nil {
		return err
	}
	var status buildStatus
	if json.Unmarshal(note, &status) != nil || status.Format != statusFormat || !c.grant.Permits(status.Sandbox) {
		return refuse(http.StatusNotFound, "build %.80q not found", r.PathValue("build"))
	}
	offset, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("logsOffset"), "0"))
	if err != nil || offset < 0 {
		return refuse(http.StatusBadRequest, "logsOffset: must be a number, from 0")
	}
	if status.Status == "building" && time.Since(status.Saved) > statusSilence {
		const stopped = "the server that ran the build has stopped; build again, which goes on from the cached steps"
		status.Status, status.Reason = "error", &buildReason{Message: stopped}
	}
	unread := status.Log[min(offset, len(status.Log)):]
	if len(unread) > logPage { // some clients stop reading at the first status that is final
		unread, status.Status, status.Reason = unread[:logPage], "building", nil
	}
	lines := []string{}
	for _, entry := range unread {
		lines = append(lines, entry.Message)
	}
	answer := map[string]any{
		"templateID": r.PathValue("template"), "buildID": r.PathValue("build"),
		"status": status.Status, "logs": lines, "logEntries": append([]logEntry{}, unread...),
	}
	if status.Reason != nil {
		answer["reason"] = status.Reason
	}
	return writeJSON(w, http.StatusOK, answer)
}
