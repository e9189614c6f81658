//go:build cluster

package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// holdings are what a fleet must keep through every change: two sessions that are written to, a session that is
// paused, and a snapshot.
type holdings struct {
	caller
	// lines counts the writes that each active session has acknowledged.
	lines    map[session]*atomic.Int64
	paused   session
	snapshot string
}

func hold(t *testing.T, c caller) *holdings {
	h := &holdings{caller: c, paused: session{"machine", "paused"}, lines: map[session]*atomic.Int64{
		{"default", "in-memory"}: {}, {"machine", "on-disk"}: {},
	}}
	for s := range h.lines {
		c.create(t, s, "")
	}
	c.create(t, h.paused, "")
	c.output(t, h.paused.job("head -c 2000000 /dev/urandom > /data; sha256sum /data > /sum"))
	h.snapshot = ask[struct{ ID string }](t, c, http.MethodPost, h.paused.path("/snapshots"), struct{}{}).ID
	ask[any](t, c, http.MethodPost, h.paused.path("/pause"), struct{}{})
	return h
}

// verify checks what the load does not touch.
func (h *holdings) verify(t *testing.T) {
	t.Helper()
	fork := session{"machine", "fork"}
	ask[any](t, h.caller, http.MethodPost, h.paused.path("/resume"), struct{}{})
	h.create(t, fork, h.snapshot)
	for _, s := range []session{h.paused, fork} {
		assert.Equal(t, "/data: OK\n", h.output(t, s.job("sha256sum -c /sum")))
	}
	h.close(t, fork)
	ask[any](t, h.caller, http.MethodPost, h.paused.path("/pause"), struct{}{})
}

// load has a caller for each active session, and one for jobs outside any.
type load struct {
	*holdings
	t                     *testing.T
	repeats, restorations atomic.Int64
}

// underLoad makes a change while jobs run. Each must succeed at its first attempt, and each session's must find
// all that the earlier ones wrote.
func (h *holdings) underLoad(t *testing.T, change func()) {
	t.Helper()
	l := &load{holdings: h, t: t}
	steps := []func(){l.compute}
	for s := range h.lines {
		steps = append(steps, func() { l.write(s) })
	}
	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	done := make([]atomic.Int64, len(steps))
	for i, step := range steps {
		callers.Go(func() {
			for ; !t.Failed() && fleet.Sleep(ctx, 500*time.Millisecond); done[i].Add(1) {
				step()
			}
		})
	}
	// Two answers mean that one job was sent after now.
	everyCallerIsAnswered := func() (total int64) {
		for i := range done {
			before := done[i].Load()
			require.Eventually(t, func() bool { return t.Failed() || done[i].Load() >= before+2 }, patience, time.Second/10)
			total += done[i].Load()
		}
		return total
	}
	everyCallerIsAnswered()
	change()
	total := everyCallerIsAnswered()
	h.verify(t)
	t.Logf("%d jobs; %d requests were repeated; sessions were restored %d times",
		total, l.repeats.Load(), l.restorations.Load())
}

func (l *load) compute() {
	word := rand.Text()
	l.expect(jobs.Job{Code: fmt.Sprintf("import time; time.sleep(1); print(%q)", word)}, word+"\n")
}

func (l *load) write(s session) {
	line := l.lines[s].Add(1)
	code := fmt.Sprintf("echo %d >> ~/log; sleep 1; seq %[1]d | cmp - ~/log && echo whole", line)
	l.expect(s.job(code), "whole\n")
}

// expect repeats a request that no server could answer, as a client does. The job's id keeps it from running twice.
func (l *load) expect(job jobs.Job, want string) {
	job.ID = rand.Text()
	status, answer := l.call(http.MethodPost, "/v1/jobs?wait=true", job)
	for began := time.Now(); (status == 0 || status == http.StatusServiceUnavailable) && time.Since(began) < patience; {
		l.repeats.Add(1)
		time.Sleep(time.Second)
		status, answer = l.call(http.MethodPost, "/v1/jobs?wait=true", job)
	}
	var result jobs.Result
	_ = json.Unmarshal([]byte(answer), &result)
	assert.Equal(l.t, []any{http.StatusOK, jobs.Succeeded, 1, false, want},
		[]any{status, result.Status, result.Attempt, result.StateLost, result.Stdout}, answer)
	if result.Sandbox.Restored {
		l.restorations.Add(1)
	}
}
