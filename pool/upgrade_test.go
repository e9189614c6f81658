package pool_test

import (
	"encoding/json"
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

// settingsOf is the digest that a container of the definition holds.
func settingsOf(t *testing.T, def sandbox.Definition) string {
	p := newPool(t, "plain", func(_ *pool.Config, d *sandbox.Definition) { *d = def })
	id := p.expect(t, jobs.Succeeded, create("s", jobs.Lease{})).Sandbox.Container
	var handover struct{ Settings string }
	label := testenv.Output(t, "docker", "inspect", "--format", `{{index .Config.Labels "sandq.handover"}}`, id)
	require.NoError(t, json.Unmarshal([]byte(label), &handover))
	return handover.Settings
}

func TestASessionWhoseProxyWasAContainerKeepsItsFilesAndFailsWithNoVerdict(t *testing.T) {
	t.Parallel()
	def, host := sandbox.DefaultMachine(jobs.DefaultSandbox), sandbox.Host{Instance: testenv.Instance(t)}
	def.Engine, def.Image, def.Spares = sandbox.EngineDocker, testenv.Image(t, "plain"), new(0)
	def.NetworkPolicy, def.AllowedHosts, def.Proxy.Image = jobs.NetworkAllowlist, []string{"listed.invalid"}, "never-pulled"
	id := testenv.StartOldMachine(t, host.Instance, def.Image, settingsOf(t, def))
	labels := []string{"--label=sandq.managed=true", "--label=sandq.instance=" + host.Instance, "--label=sandq.topology=" + host.Instance}
	bridge := testenv.Output(t, "docker", append([]string{"network", "create", "--internal", "sandq-" + host.Instance + "-private"}, labels...)...)
	t.Cleanup(func() { _ = exec.Command("docker", "network", "rm", bridge).Run() })
	testenv.Output(t, "docker", append(append([]string{"create", "--label=sandq.role=proxy"}, labels...), def.Image, "true")...)

	p, err := pool.New(t.Context(), pool.Config{Sandboxes: []sandbox.Definition{def}, Host: host, SessionGrace: time.Minute})
	require.NoError(t, err)
	defer func() { assert.NoError(t, p.Close()) }()
	job := jobs.Job{Sandbox: def.Name, Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "a", User: "u", Session: "s"}}
	key := job.ScopeKey()
	require.NoError(t, p.Resume(t.Context(), sessions.Record{
		Stamp: sessions.Stamp{Epoch: 1}, Key: key, Sandbox: def.Name, Container: id, GraceMS: 60_000,
		Lease: &jobs.LeaseInfo{Expires: time.Now().Add(time.Hour)},
	}))
	assert.Equal(t, []string{id}, testenv.Containers(t, host.Instance), "the proxy's container has gone")

	run := func(command ...string) jobs.Result {
		job.Command = command
		return p.Run(t.Context(), job)
	}
	assert.Equal(t, "kept\n", run("cat", "/note").Stdout)
	failed := run("false")
	assert.Equal(t, jobs.Error, failed.Status)
	assert.Contains(t, failed.Error, "earlier release")
	c, _ := p.Visit("", key)
	_, err = c.DialPort(t.Context(), 80)
	require.ErrorIs(t, err, sandbox.ErrOldSupervisor)
	_, err = c.Ports(t.Context())
	require.ErrorIs(t, err, sandbox.ErrOldSupervisor)
	require.ErrorContains(t, p.SetNetwork(t.Context(), key, nil), "earlier release")
	require.NoError(t, p.SetNetwork(t.Context(), key, &jobs.Network{Policy: jobs.NetworkNone}))
	assert.Equal(t, jobs.Failed, run("false").Status, "it now lacks nothing")

	require.NoError(t, p.CloseSession(t.Context(), key, pool.AnyEpoch))
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, testenv.Objects(t, host.Instance)) })
}
