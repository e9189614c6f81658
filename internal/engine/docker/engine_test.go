package docker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/enginetest"
	"github.com/sandq/sandq/internal/testenv"
)

func TestDockerIsAnEngine(t *testing.T) {
	t.Parallel()
	enginetest.Run(t, enginetest.Subject{
		Dial: func(t *testing.T, spec engine.Spec, host engine.Host) (engine.Engine, enginetest.Line) {
			relay := testenv.ProxyDocker(t)
			spec.BaseURL = relay.URL()
			s, err := Dial(t.Context(), spec, host)
			require.NoError(t, err)
			return s, relay
		},
		Image:      testenv.Image(t, "python"),
		Containers: testenv.Containers,
		Kill:       func(t *testing.T, id string) { testenv.Output(t, "docker", "kill", id) },
	})
}
