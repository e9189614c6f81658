package docker

import (
	"cmp"
	"log/slog"
	"net/netip"
	"testing"

	"github.com/sandq/sandq/internal/engine"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// local is a bare spec on a local image of the given kind.
func local(t testing.TB, kind string) engine.Spec {
	image := engine.ImageSource{Image: testenv.Image(t, kind)}
	return engine.Spec{
		Name: "test", Image: image,
		Network: engine.Network{Policy: jobs.NetworkNone, Internal: true, SubnetPool: netip.MustParsePrefix("10.213.0.0/16")},
	}
}

func open(t testing.TB, spec engine.Spec) *Sandbox {
	t.Helper()
	return openAs(t, spec, engine.Host{Instance: testenv.Instance(t)})
}

// openAs does what sandbox.Open does.
func openAs(t testing.TB, spec engine.Spec, host engine.Host) *Sandbox {
	t.Helper()
	host.Worker, host.Logger = cmp.Or(host.Worker, testenv.UniqueName()), slog.New(slog.DiscardHandler)
	s, err := Dial(t.Context(), spec, host)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	require.NoError(t, s.Enforceable())
	_, err = s.Prepare(t.Context(), nil, nil)
	require.NoError(t, err)
	_, err = s.Reap(t.Context(), func(string) bool { return true })
	require.NoError(t, err)
	return s
}

func start(t testing.TB, s *Sandbox, r engine.Request) *engine.Container {
	t.Helper()
	r.Budget = r.Budget.Or(limits.DefaultBudget())
	c, err := s.Start(t.Context(), r)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Remove()) })
	return c
}

// topologyOf is that of a container, as another process would find it.
func topologyOf(t *testing.T, s *Sandbox, c *engine.Container) *topology {
	found, err := s.find(t.Context(), c.ID())
	require.NoError(t, err)
	return &topology{Sandbox: s, id: found.Config.Labels[labelTopology]}
}
