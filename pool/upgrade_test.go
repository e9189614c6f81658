package pool_test

import (
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func TestASessionOfAnEarlierReleaseIsRestoredFromItsFiles(t *testing.T) {
	t.Parallel()
	def, instance := sandbox.DefaultMachine(jobs.DefaultSandbox), testenv.Instance(t)
	def.Engine, def.Image, def.Spares = sandbox.EngineDocker, testenv.Image(t, "plain"), new(0)
	def.NetworkPolicy, def.AllowedHosts, def.Proxy.Image = jobs.NetworkAllowlist, []string{"listed.invalid"}, "never-pulled"
	id := testenv.StartOldMachine(t, instance, def.Image)
	// Its proxy was a container, on a bridge of its own.
	labels := []string{"--label=sandq.managed=true", "--label=sandq.instance=" + instance, "--label=sandq.topology=" + instance}
	bridge := testenv.Output(t, "docker", append([]string{"network", "create", "--internal", "sandq-" + instance + "-private"}, labels...)...)
	t.Cleanup(func() { _ = exec.Command("docker", "network", "rm", bridge).Run() })
	testenv.Output(t, "docker", append(append([]string{"create", "--label=sandq.role=proxy"}, labels...), def.Image, "true")...)

	p := newPool(t, "plain", func(c *pool.Config, d *sandbox.Definition) {
		*d, c.Host.Instance, c.SessionGrace = def, instance, time.Minute
	})
	lease := &jobs.LeaseInfo{Expires: time.Now().Add(time.Hour), Labels: map[string]string{"run": "7"}}
	require.NoError(t, p.Resume(t.Context(), sessions.Record{
		Stamp: sessions.Stamp{Epoch: 1}, Key: keyOf("s"), Sandbox: def.Name, Container: id, GraceMS: 60_000, Lease: lease,
	}))
	result := p.expect(t, jobs.Succeeded, needingState(inSession("s", sh("cat /note; echo $SECRET"))))
	assert.Equal(t, []any{"kept\n\n", true, false}, []any{result.Stdout, result.Sandbox.Restored, result.StateLost})
	assert.Equal(t, []string{result.Sandbox.Container}, testenv.Containers(t, instance), "its old containers have gone")
	assert.Equal(t, lease, p.Record(keyOf("s")).Lease)
	c, _ := p.Visit("", keyOf("s"))
	_, err := c.DialPort(t.Context(), 80)
	require.ErrorIs(t, err, sandbox.ErrPortClosed, "it has this release's supervisor")

	require.NoError(t, p.CloseSession(t.Context(), keyOf("s"), pool.AnyEpoch))
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, testenv.Objects(t, instance)) })
	p.awaitSavedFiles(t, 0)
}
