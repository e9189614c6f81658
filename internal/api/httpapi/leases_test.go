package httpapi_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// onMachines runs a test through Redis and embedded, with room for two machines.
func onMachines(t *testing.T, test func(_ *testing.T, _ *testServer, image string), options ...option) {
	for _, mode := range []string{"queued", "embedded"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			definition, image := sandbox.DefaultMachine(jobs.DefaultSandbox), testenv.TaskImage(t, "")
			definition.Image, definition.AllowedImages = testenv.Image(t, "empty"), []string{"sandq-task:*"}
			definition.Spares, definition.MaxScopes = new(0), 2
			embedded, err := service.OpenEmbedded(t.Context(), &config.Config{Sandboxes: []sandbox.Definition{definition}},
				pool.Config{Concurrency: 1, Host: sandbox.Host{Instance: testenv.Instance(t)}})
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, embedded.Close()) })
			_, err = embedded.Policy(t.Context(), jobs.DefaultSandbox)
			require.NoError(t, err)
			if mode == "embedded" {
				test(t, serve(t, embedded, options...), image)
			} else {
				test(t, serveQueue(t, consumer.Over(embedded.Pool), options...), image)
			}
		})
	}
}

func (s *testServer) sessions(token, query string) []fleet.Session {
	return decode[struct{ Sessions []fleet.Session }](s.t, s.do(token, "GET /v1/sessions"+query, nil), http.StatusOK).Sessions
}

func TestALeasedSessionFromCreationToItsEnd(t *testing.T) {
	t.Parallel()
	onMachines(t, func(t *testing.T, s *testServer, image string) {
		for location, body := range map[string]any{
			"body.image": object{"image": "other"}, "body.lifetime_seconds": object{"lifetime_seconds": 1e7}, "body.lifetime": object{"lifetime": 1},
			"body.environment": object{"environment": object{"A=": ""}}, "body.snapshot": object{"snapshot": "x"},
			"body.budget.disk_bytes": object{"budget": object{"disk_bytes": "1TiB"}}, "body": "[]",
		} {
			assert.Equal(t, location, refused(t, s.do(alice, "PUT "+session, body), http.StatusUnprocessableEntity))
		}
		settings := object{"image": image, "lifetime_seconds": 600, "environment": object{"KEY": "secret"}, "labels": object{"run": "a,b=c"}}
		reply := s.do(alice, "PUT "+session, settings)
		created := decode[fleet.Session](t, reply, http.StatusCreated)
		assert.NotContains(t, reply.body, "secret")
		assert.Equal(t, []any{fleet.SessionRunning, image}, []any{created.State, created.Lease.Image})
		assert.WithinDuration(t, time.Now().Add(10*time.Minute), created.Lease.Expires, 2*patience)
		assert.Equal(t, "secret root\n", s.run(t, alice, shell("echo $KEY $(id -un) | tee note")).Stdout)
		assert.Equal(t, created.Lease.Created, decode[fleet.Session](t, s.do(alice, "PUT "+session, settings), http.StatusOK).Lease.Created)

		decode[fleet.Session](t, s.do(bob, "PUT /v1/sessions/a/u/other", object{"image": image}), http.StatusCreated)
		for _, line := range []string{"GET " + session, "POST " + session + "/extend", "POST " + session + "/snapshots"} {
			refused(t, s.do(bob, line, object{"lifetime_seconds": 1}), http.StatusNotFound)
		}
		assert.Len(t, s.sessions(alice, "?label=run%3Da,b%3Dc&label=run"), 1)
		assert.Empty(t, s.sessions(alice, "?label=run%3Da"))
		assert.Empty(t, s.sessions(bob, "?label=run"))

		full := s.do(alice, "PUT /v1/sessions/a/u/third", object{"timeout_seconds": 0.3})
		refused(t, full, http.StatusServiceUnavailable)
		third, _ := s.begin(alice, "PUT /v1/sessions/a/u/third", object{"image": image})
		assert.Equal(t, "secret root\n", s.run(t, alice, shell("cat note")).Stdout)
		assert.Empty(t, third)

		refused(t, s.do(alice, "POST "+session+"/extend", nil), http.StatusUnprocessableEntity)
		extended := decode[fleet.Session](t, s.do(alice, "POST "+session+"/extend", object{"lifetime_seconds": 7200}), http.StatusOK)
		assert.WithinDuration(t, time.Now().Add(2*time.Hour), extended.Lease.Expires, 2*patience)
		s.do(alice, "POST "+session+"/extend", object{"lifetime_seconds": 0.1})
		decode[fleet.Session](t, testenv.Receive(t, third), http.StatusCreated)
		require.Eventually(t, func() bool { return s.do(alice, "GET "+session, nil).status == http.StatusNotFound }, patience, tick)
		assert.Equal(t, "require_state", s.run(t, alice, shell("cat note")).ErrorField)
	})
}

func TestASnapshotStartsSessionsOfItsTenantAlone(t *testing.T) {
	t.Parallel()
	onMachines(t, func(t *testing.T, s *testServer, image string) {
		first := shell("echo saved > note")
		first["image"] = image
		require.Equal(t, jobs.Succeeded, s.run(t, alice, first).Status)
		assert.Zero(t, s.sessions(alice, "")[0].Lease.Expires, "a machine's session is leased until it has been idle")
		refused(t, s.do(alice, "POST "+session+"/snapshots", object{"lifetime_seconds": -1}), http.StatusUnprocessableEntity)
		snapshot := decode[service.Snapshot](t, s.do(alice, "POST "+session+"/snapshots", object{"lifetime_seconds": 600}), http.StatusCreated)
		assert.Contains(t, s.do(alice, "GET /v1/snapshots", nil).body, snapshot.ID)

		assert.JSONEq(t, `{"snapshots":[]}`, s.do(bob, "GET /v1/snapshots", nil).body)
		refused(t, s.do(bob, "DELETE /v1/snapshots/"+snapshot.ID, nil), http.StatusNotFound)
		assert.Equal(t, "body.snapshot", refused(t, s.do(bob, "PUT "+session, object{"snapshot": snapshot.ID}), http.StatusUnprocessableEntity))

		assert.Equal(t, http.StatusNoContent, s.do(alice, "DELETE "+session, nil).status)
		fork := decode[fleet.Session](t, s.do(alice, "PUT "+session, object{"snapshot": snapshot.ID}), http.StatusCreated)
		assert.Equal(t, []string{snapshot.ID, image}, []string{fork.Lease.Snapshot, fork.Lease.Image})
		assert.Equal(t, "saved\n", s.run(t, alice, shell("cat note")).Stdout)
		s.do(alice, "DELETE "+session, nil)
		assert.Equal(t, http.StatusNoContent, s.do(alice, "DELETE /v1/snapshots/"+snapshot.ID, nil).status)
		assert.JSONEq(t, `{"snapshots":[]}`, s.do(alice, "GET /v1/snapshots", nil).body)
	})
}
