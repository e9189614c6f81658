package httpapi_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

func TestASessionIsPausedAndResumed(t *testing.T) {
	t.Parallel()
	onMachines(t, func(t *testing.T, s *testServer, image string) {
		post := func(action string, body any) fleet.Session {
			return decode[fleet.Session](t, s.do(alice, "POST "+session+action, body), http.StatusOK)
		}
		for _, action := range []string{"/pause", "/resume"} {
			refused(t, s.do(alice, "POST "+session+action, nil), http.StatusNotFound)
		}
		decode[fleet.Session](t, s.do(alice, "PUT "+session, object{"image": image, "lifetime_seconds": 7200}), http.StatusCreated)
		s.run(t, alice, shell("echo kept > note; sleep 300 &"))
		for location, body := range map[string]object{"body.lifetime_seconds": {"lifetime_seconds": 1e7}, "body.memory": {"memory": "no"}} {
			assert.Equal(t, location, refused(t, s.do(alice, "POST "+session+"/pause", body), http.StatusUnprocessableEntity))
		}

		for _, memory := range []bool{true, false} {
			paused := post("/pause", object{"memory": memory, "lifetime_seconds": 600})
			assert.Equal(t, []any{fleet.SessionPaused, !memory}, []any{paused.State, paused.Saved})
			assert.WithinDuration(t, time.Now().Add(10*time.Minute), paused.Lease.Expires, patience)
			assert.Equal(t, fleet.SessionPaused, s.sessions(alice, "")[0].State)
			assert.WithinDuration(t, time.Now().Add(time.Hour), post("/extend", object{"lifetime_seconds": 3600}).Lease.Expires, patience)
			for _, line := range []string{
				"GET " + session + "/files?path=note", "GET " + session + "/files?path=/task/note", "PUT " + session + "/files?path=/x",
				"PUT " + session + "/files?path=x", "GET " + session + "/processes", "GET " + session + "/ports", "POST " + session + "/snapshots",
			} {
				assert.Equal(t, "path.session", refused(t, s.do(alice, line, nil), http.StatusConflict), line)
			}
			decode[jobs.Network](t, s.do(alice, "GET "+session+"/network", nil), http.StatusOK)
			assert.Equal(t, jobs.Rejected, s.run(t, alice, shell("true")).Status)
			for _, action := range []string{"/pause", "/resume"} {
				refused(t, s.do(bob, "POST "+session+action, nil), http.StatusNotFound)
			}

			for range 2 {
				resumed := post("/resume", nil)
				assert.Equal(t, fleet.SessionRunning, resumed.State)
				assert.WithinDuration(t, time.Now().Add(2*time.Hour), resumed.Lease.Expires, patience)
			}
			assert.Equal(t, "kept\n", s.do(alice, "GET "+session+"/files?path=note", nil).body)
			assert.Equal(t, http.StatusOK, s.do(alice, "PUT "+session+"/files?path=other", "text").status)
			result := s.run(t, alice, shell("grep -qx sleep /proc/[0-9]*/comm"))
			assert.Equal(t, []bool{memory, !memory}, []bool{result.Status == jobs.Succeeded, result.Sandbox.Restored})
		}

		settings := object{"lifetime_seconds": 1, "auto_pause": object{"memory": false}, "auto_resume": true}
		decode[fleet.Session](t, s.do(alice, "PUT "+session, settings), http.StatusOK)
		testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, fleet.SessionPaused, s.sessions(alice, "")[0].State) })
		assert.Equal(t, "kept\n", s.do(alice, "GET "+session+"/files?path=/task/note", nil).body)

		post("/pause", object{"memory": false})
		assert.Equal(t, http.StatusNoContent, s.do(alice, "DELETE "+session, nil).status)
		assert.Empty(t, s.sessions(alice, ""))
	})
}
