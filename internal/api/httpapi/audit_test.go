package httpapi_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

type auditLog struct {
	lockedText
	t *testing.T
}

func withAudit(t *testing.T) (*auditLog, option) {
	written := &auditLog{t: t}
	log, err := audit.Open(audit.Stdout, written, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	return written, func(config *httpapi.Config) { config.Audit = log }
}

// has waits for a line with all the fields.
func (l *auditLog) has(fields object) {
	l.t.Helper()
	testenv.Eventually(l.t, func(collect *assert.CollectT) {
		for text := range strings.Lines(l.String()) {
			var line object
			require.NoError(collect, json.Unmarshal([]byte(text), &line))
			differs := func(name string) bool { return fmt.Sprint(line[name]) != fmt.Sprint(fields[name]) }
			if !slices.ContainsFunc(slices.Collect(maps.Keys(fields)), differs) {
				return
			}
		}
		collect.Errorf("no line has %v:\n%s", fields, l.String())
	})
}

func TestEveryRouteOfTheAPIIsInTheAuditLog(t *testing.T) {
	t.Parallel()
	log, audited := withAudit(t)
	s := serveQueue(t, newPuppet(), audited)
	for _, token := range []string{alice, "wrong-secret"} {
		for line, described := range operations(t, s, token) {
			r := s.do(token, line, nil)
			if slices.Contains([]string{"health", "ready", "ping"}, described.OperationID) {
				continue
			}
			wanted := object{"action": described.OperationID, "status": r.status, "tenant": "alice", "address": "127.0.0.1"}
			if token != alice {
				wanted["tenant"], wanted["outcome"] = nil, "refused"
			}
			defer log.has(wanted)
		}
	}
	s.do(alice, "GET /t/"+alice+"/no/route?key=secret", nil)
	s.do("", "GET /t/"+alice+"//v1/ping", nil)
	log.has(object{"action": "unknown", "status": 404})
	s.stop()
	assert.NotContains(t, log.String(), "secret")
	assert.NotContains(t, log.String(), `"health"`)
}

func TestTheAuditLogSaysWhoDidWhatThroughEachFrontEnd(t *testing.T) {
	t.Parallel()
	log, audited := withAudit(t)
	s := serveQueue(t, newHostilePorts(t), audited, withQuota(t, fleet.Quota{MaxSessions: 1}))
	s.run(t, limited, inSession("s", object{"id": "j\n1", "code": "a secret", "stdin": "secret", "env": object{"KEY": "secret"}}))
	key := s.sessions(limited, "")[0].Key
	log.has(object{
		"action": "submit-job", "outcome": "ok", "tenant": "limited", "token_name": "ci", "job": "j\n1", "job_status": "succeeded",
		"sandbox": "default", "session": "s", "session_key": key,
	})
	s.do(limited, "PUT /v1/sessions/a/u/more", object{"environment": object{"KEY": "secret"}}, "X-Forwarded-For", "secret, 192.0.2.1")
	log.has(object{"action": "create-session", "outcome": "refused", "limit": "max_sessions", "session": "more", "forwarded_for": "192.0.2.1"})
	s.do(limited, "PUT "+file("notes"), "secret")
	log.has(object{"action": "upload-file", "outcome": "ok", "paths": []string{"notes"}, "session_key": key})
	s.do(narrow, "POST /v1/jobs", object{"code": "x", "sandbox": "other"})
	log.has(object{"action": "submit-job", "outcome": "refused", "tenant": "narrow", "sandbox": "other"})
	s.do(alice, "POST /v1/images/build?arg=KEY=secret", "secret")
	s.do(alice, "POST /v1/batches?id=b", `{"code": "secret"}`)
	log.has(object{"action": "create-batch", "batch": "b"})

	s.do("", "POST /t/"+alice+"/run_code", fusion("secret"))
	log.has(object{"front_end": "run_code", "outcome": "ok", "tenant": "alice", "sandbox": "default"})
	s.do(bob, "POST /v1/score", `{"problem": {"tests": [{"stdin": "1", "expected_stdout": "1"}]}, "completions": ["secret"]}`)
	log.has(object{"front_end": "score", "outcome": "ok", "tenant": "bob"})

	link := s.link(t, limited, "s", 80)
	s.visit(link, "/secret?secret", portToken, link.Token)
	log.has(object{"front_end": "ports", "action": "forward", "outcome": "ok", "token_name": "ci", "port": 80, "session_key": key})
	s.visit(link, "/?sandq_port_token="+link.Token)
	s.visit(link, "/")
	log.has(object{"action": "forward", "outcome": "refused", "tenant": nil, "port": 80})

	s.do(operator, "GET /dashboard/api/workers", nil)
	s.do(alice, "GET /dashboard/api/workers", nil)
	log.has(object{"front_end": "dashboard", "outcome": "refused", "tenant": "alice"})
	s.do(operator, "DELETE /dashboard/api/session?key="+key, nil)
	log.has(object{"front_end": "dashboard", "action": "close-session", "outcome": "ok", "operator": true, "session_key": key})
	assert.Equal(t, 1, strings.Count(log.String(), "view-dashboard"), "polls are left out")

	s.begin(alice, "POST /v1/jobs?wait=true", object{"id": "long", "code": "hold"})
	log.has(object{"action": "submit-job", "outcome": "started", "job": "long"})
	assert.NotContains(t, log.String(), "secret")
	assert.NotContains(t, log.String(), link.Token)
}

// brokenDisk takes nothing until it is mended.
type brokenDisk struct{ mended atomic.Bool }

func (d *brokenDisk) Write(data []byte) (int, error) {
	if !d.mended.Load() {
		return 0, errors.New("no space left on device")
	}
	return len(data), nil
}

func TestAFullAuditLogRefusesRequestsButNeverCostsAReward(t *testing.T) {
	t.Parallel()
	disk := &brokenDisk{}
	log, err := audit.Open(audit.Stdout, disk, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	s := serveQueue(t, newPuppet(), func(config *httpapi.Config) { config.Audit = log })
	assert.Equal(t, jobs.Succeeded, s.run(t, alice, object{"code": "x"}).Status)
	for !log.Full() {
		ctx, record := log.Begin(t.Context(), "test", strings.Repeat("x", 1<<20))
		audit.NoteCaller(ctx, "alice", "", false)
		record.End(audit.OK)
	}
	refused(t, s.do(alice, "POST /v1/jobs", object{"code": "x"}), http.StatusServiceUnavailable)
	assert.Equal(t, http.StatusOK, s.do(alice, "POST /run_code", fusion("x")).status)
	assert.Equal(t, http.StatusOK, s.do("", "GET /healthz", nil).status)
	disk.mended.Store(true)
	testenv.Eventually(t, func(collect *assert.CollectT) { assert.False(collect, log.Full()) })
	assert.Equal(t, jobs.Succeeded, s.run(t, alice, object{"code": "x"}).Status)
}
