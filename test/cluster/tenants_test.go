//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

func TestTenantsAreLimitedRecordedAndChangedWithoutARestart(t *testing.T) {
	const (
		first, second, rivals = "the-first-token-of-acme", "the-second-token-of-acme", "the-only-token-of-rival"
		secret                = "a-value-that-no-log-may-hold"
		tokens                = `serve: {auditLog: true, tokens: [{token: %s, tenant: acme, max_sessions: %d},
			{token: ` + rivals + `, tenant: rival}]}`
	)
	s := newScenario(t, "{worker: {replicas: 1}, sandboxes: {default: {max_scopes: 8}}, "+fmt.Sprintf(tokens, first, 1)+"}")
	servers := s.pods(t, "serve")
	// as calls one server, past the Service.
	as := func(token string, server int) caller {
		return caller{"http://" + servers[server].Status.PodIP + ":8080", token}
	}
	one, two := session{"default", "one"}, session{"default", "two"}

	s.step(t, "a quota holds across servers", func(t *testing.T) {
		as(first, 0).create(t, one, "")
		status, answer := as(first, 1).call(http.MethodPut, two.path(""), jobs.Lease{})
		assert.Equal(t, http.StatusTooManyRequests, status)
		assert.Contains(t, answer, "max_sessions")
		as(rivals, 1).create(t, two, "")
	})

	s.step(t, "a changed Secret reaches every server", func(t *testing.T) {
		s.upgrade(t, fmt.Sprintf(tokens, second, 2))
		eventually(t, "the new token has replaced the old", func(c *assert.CollectT) {
			for server := range servers {
				for token, want := range map[string]int{first: http.StatusUnauthorized, second: http.StatusOK} {
					status, _ := as(token, server).call(http.MethodGet, "/v1/sessions", nil)
					assert.Equal(c, want, status)
				}
			}
		})
		as(second, 1).create(t, two, "")
		after := s.pods(t, "serve")
		require.ElementsMatch(t, names(servers), names(after))
		for i := range after {
			assert.Zero(t, after[i].Status.ContainerStatuses[0].RestartCount)
		}
	})

	s.step(t, "usage is each tenant's own", func(t *testing.T) {
		type usage struct {
			Jobs, Sessions int
			CPUSeconds     float64 `json:"cpu_seconds"`
		}
		before := ask[usage](t, as(second, 0), http.MethodGet, "/v1/usage", nil)
		as(second, 0).output(t, jobs.Job{
			Code: "import time\nwhile time.process_time() < 0.5: pass", Env: map[string]string{"KEY": secret},
		})
		eventually(t, "the other server has it", func(c *assert.CollectT) {
			used := ask[usage](c, as(second, 1), http.MethodGet, "/v1/usage", nil)
			assert.Equal(c, []int{before.Jobs + 1, 2}, []int{used.Jobs, used.Sessions})
			assert.Greater(c, used.CPUSeconds, before.CPUSeconds+0.4)
		})
		other := ask[usage](t, as(rivals, 1), http.MethodGet, "/v1/usage", nil)
		assert.Equal(t, 1, other.Sessions)
		assert.Less(t, other.Jobs, before.Jobs+1)
	})

	t.Run("the pods' logs say who did what, and hold no secret", func(t *testing.T) {
		as(second, 0).close(t, one)
		eventually(t, "the lines are written", func(c *assert.CollectT) {
			logs, err := try("", "kubectl", "-n", s.namespace, "logs", "-l", "app.kubernetes.io/component=serve", "--tail=-1")
			require.NoError(c, err, logs)
			recorded := map[string]bool{}
			for text := range strings.Lines(logs) {
				var line struct{ Tenant, Action, Session, Outcome string }
				require.NoError(c, json.Unmarshal([]byte(text), &line), text)
				recorded[strings.Join(strings.Fields(fmt.Sprintln(line.Tenant, line.Action, line.Session, line.Outcome)), " ")] = true
			}
			for _, want := range []string{
				"acme create-session one ok", "acme create-session two refused", "rival create-session two ok",
				"reload-tokens ok", "list-sessions refused", "acme submit-job ok", "acme close-session one ok",
			} {
				assert.Contains(c, recorded, want)
			}
			for _, hidden := range []string{first, second, rivals, s.token, secret} {
				assert.False(c, strings.Contains(logs, hidden), hidden)
			}
		})
	})
}
