package docker

import (
	"context"
	"os/exec"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/network"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

func TestARemovalThatFailsSaysSoAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	spec := local(t, "python")
	spec.Services = []engine.Service{{Name: "db", Image: spec.Image, Command: []string{"sleep", "600"}, Budget: limits.DefaultBudget()}}
	s := open(t, spec)
	c := start(t, s, engine.Request{})
	bridge := topologyOf(t, s, c).name("private")
	squatter := testenv.Output(t, "docker", "run", "--detach", "--network", bridge, spec.Image.Image, "sleep", "600")
	t.Cleanup(func() { _ = exec.Command("docker", "rm", "--force", squatter).Run() })

	for range 2 {
		require.ErrorContains(t, c.Remove(), "removing network "+bridge)
		assert.Empty(t, testenv.Containers(t, s.host.Instance), "what can go has gone")
	}
	testenv.Output(t, "docker", "rm", "--force", squatter)
	require.NoError(t, c.Remove())
	_, err := s.engine.NetworkInspect(t.Context(), bridge, network.InspectOptions{})
	assert.True(t, errdefs.IsNotFound(err), "%v", err)
}

func TestAStartThatIsCutOffFromTheEngineLeavesNothingOnceItIsBack(t *testing.T) {
	t.Parallel()
	spec := local(t, "python")
	relay := testenv.ProxyDocker(t)
	spec.BaseURL = relay.URL()
	spec.Services = []engine.Service{{
		Name: "never-ready", Image: spec.Image, Command: []string{"sleep", "600"}, Budget: limits.DefaultBudget(),
		Readiness: &engine.Readiness{Command: []string{"false"}, Retries: 1000, Interval: time.Second, Timeout: time.Minute},
	}}
	s := open(t, spec)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failed := make(chan error, 1)
	go func() {
		_, err := s.Start(ctx, engine.Request{Budget: limits.DefaultBudget()})
		failed <- err
	}()
	testenv.Eventually(t, func(c *assert.CollectT) {
		assert.NotEmpty(c, testenv.Output(t, "docker", "ps", "--quiet",
			"--filter", "label=sandq.instance="+s.host.Instance, "--filter", "label=sandq.role=service"))
	})
	relay.Partition()
	cancel()
	require.Error(t, testenv.Receive(t, failed))
	require.NotEmpty(t, testenv.Containers(t, s.host.Instance))
	relay.Heal()
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, testenv.Containers(t, s.host.Instance)) })
}
