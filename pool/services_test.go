package pool_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// webService serves its own folder, in which it counts its starts.
var webService = jobs.Service{
	Name: "web", Aliases: []string{"site"}, Command: []string{"sh", "-c", "echo $WHO >>starts; exec httpd -f -p 80"},
	Environment: map[string]string{"WHO": "web"}, Readiness: &jobs.Readiness{Command: []string{"wget", "-qO-", "web/starts"}},
}

func (f fixture) inService(tenant, session, service string) inside.Files {
	return inside.Over(func(ctx context.Context, request wire.Request, input []byte) ([]byte, error) {
		return f.CallService(ctx, tenant, keyOf(session), service, request, input)
	}).Files("")
}

func TestASessionsServicesFollowItToAnotherPoolAndThroughAPause(t *testing.T) {
	testenv.Heavy(t, "two pools, and several machines")
	t.Parallel()
	resumable := func(c *pool.Config, _ *sandbox.Definition) { c.SessionGrace = time.Minute }
	first := newMachines(t, resumable)
	own := jobs.Service{Name: "app", Main: true, After: []string{"web"}, Once: true, Command: []string{"wget", "-qO", "seen", "site/starts"}}
	lease := jobs.Lease{Services: []jobs.Service{webService, own}}
	first.stdout(t, create("s", lease))
	first.stdout(t, create("s", lease))
	assert.Equal(t, "web\n", first.stdout(t, inSession("s", sh("cat seen; echo -n $WHO; [ ! -e starts ]"))))
	assert.Equal(t, "lease.services", first.expect(t, jobs.Rejected, create("s", jobs.Lease{Services: lease.Services[:1]})).ErrorField)
	first.expect(t, jobs.Failed, sh("wget -qO- localhost/starts"))

	_, err := first.inService("", "s", "web").Write(t.Context(), "note", strings.NewReader("kept\n"), 0)
	require.NoError(t, err)
	_, err = first.inService("other", "s", "web").Stat(t.Context(), "note")
	require.ErrorIs(t, err, pool.ErrNoSession)
	_, err = first.inService("", "s", "absent").Stat(t.Context(), "note")
	require.ErrorContains(t, err, `none named "absent"`)

	left := first.Sessions()[0].Record
	require.NoError(t, first.Close())
	second := newMachines(t, resumable, func(c *pool.Config, _ *sandbox.Definition) { c.Host.Instance = first.instance })
	require.NoError(t, second.Resume(t.Context(), left))
	assert.Equal(t, "kept\n", second.stdout(t, inSession("s", sh("wget -qO- web/note"))))
	content, _, err := second.inService("", "s", "web").Read(t.Context(), "starts")
	require.NoError(t, err)
	starts, err := io.ReadAll(content)
	require.NoError(t, err)
	assert.Equal(t, "web\n", string(starts))

	require.NoError(t, second.Save(t.Context(), keyOf("s"), pool.AnyEpoch))
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, testenv.Containers(t, first.instance)) })
	restored := second.expect(t, jobs.Succeeded, inSession("s", sh("wget -qO- web/starts")))
	assert.Equal(t, []any{"web\n", true}, []any{restored.Stdout, restored.Sandbox.Restored})
	require.NoError(t, second.CloseSession(t.Context(), keyOf("s"), pool.AnyEpoch))
}

func TestASessionsServicesGetNoMoreThanItsSandboxAllows(t *testing.T) {
	t.Parallel()
	p := newMachines(t, func(c *pool.Config, d *sandbox.Definition) {
		c.MemoryAllowance, d.MaxServices = 1500*limits.MiB, new(1)
	})
	for field, services := range map[string][]jobs.Service{
		"lease.services":                       {{Name: "a"}, {Name: "b"}},
		"lease.services.0.image":               {{Name: "a", Image: "other"}},
		"lease.services.0.budget.memory_bytes": {{Name: "a", Budget: limits.Budget{Memory: 2 * limits.GiB}}},
		"lease.services.0.name":                {{Name: "a\n10.0.0.1 b"}},
		"lease.services.0.after":               {{Name: "a", After: []string{"a"}}},
		"budget.memory_bytes":                  {{Name: "a"}},
	} {
		assert.Equal(t, field, p.expect(t, jobs.Rejected, create("s", jobs.Lease{Services: services})).ErrorField)
	}
}
