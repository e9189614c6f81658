package sandbox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// relayed puts a proxy between the definition and Docker.
func relayed(t *testing.T, def *Definition) *loopback.Proxy {
	relay := testenv.ProxyDocker(t)
	def.Engine, def.BaseURL = EngineDocker, relay.URL()
	return relay
}

// cut breaks every connection for an instant.
func cut(t *testing.T, relay *loopback.Proxy, c *Container) {
	relay.Partition()
	testenv.Eventually(t, func(collect *assert.CollectT) { assert.Equal(collect, Reattaching, c.State()) })
	relay.Heal()
}

func TestASessionThatHasUsedUpItsPIDsIsAttachedAgainWithItsProxy(t *testing.T) {
	t.Parallel()
	def := local(t, "python")
	def.NetworkPolicy, def.AllowedHosts = jobs.NetworkAllowlist, []string{"listed.invalid"}
	relay := relayed(t, &def)
	c := start(t, open(t, def), Request{Budget: limits.Budget{PIDs: 8}})
	require.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), 0))
	cell := python(`
import subprocess, urllib.request
try:
    while True: subprocess.Popen(["sleep", "300"])
except OSError: pass`)
	cell.Mode = supervisor.Cell
	succeed(t, c, cell)

	cut(t, relay, c)
	cell.Source = []byte(`
try: urllib.request.urlopen("http://unlisted.invalid")
except urllib.error.HTTPError as refusal: print(refusal.code)`)
	assert.Equal(t, "403", succeed(t, c, cell))
	assert.Len(t, c.Denials(), 1)
}

// Podman and gVisor go this way too: the program that brings the stream runs in the container.
func TestAContainerWithDockerOptionsIsAttachedAgainFromInside(t *testing.T) {
	t.Parallel()
	def := local(t, "plain")
	def.Floor, def.DockerOptions = "off", map[string]any{"GroupAdd": []any{"44"}}
	relay := relayed(t, &def)
	s := open(t, def)
	c := start(t, s, Request{})
	require.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), 0))
	succeed(t, c, shell("echo kept >note"))

	cut(t, relay, c)
	assert.Equal(t, "kept", succeed(t, c, shell("kill -9 -1; cat note")))
	assert.Equal(t, []string{c.ID()}, testenv.Containers(t, s.host.Instance))
}

func TestAMachineThatTheLastReleaseLeasedStartsAgainFromItsFiles(t *testing.T) {
	t.Parallel()
	def, host := DefaultMachine("default"), Host{Instance: testenv.Instance(t)}
	def.Engine, def.Image, def.Environment = EngineDocker, testenv.Image(t, "plain"), map[string]string{"SET": "1"}
	id := testenv.StartOldMachine(t, host.Instance, def.Image)
	k := openKeeper(t, def, host)
	_, err := k.Reap(t.Context(), func(string) bool { return false })
	require.NoError(t, err)
	_, _, err = k.Resume(t.Context(), id, 0)
	require.ErrorIs(t, err, ErrOtherSettings)

	saved, err := k.SaveContainer(t.Context(), id, 0, Saving{Kind: KindSession, Tenant: tenant, Lifetime: time.Hour})
	require.NoError(t, err)
	require.NoError(t, k.RemoveContainer(t.Context(), id))
	assert.Equal(t, limits.GiB, saved.Source.Budget.Memory)
	assert.Equal(t, "kept []", k.sh(k.from(saved.ID), "echo $(cat /note) [$SECRET]"))
}
