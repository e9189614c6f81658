package sandbox

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/testenv"
)

func TestAContextIsBuiltOnceAfterItsBaseAndAgainIfRemoved(t *testing.T) {
	t.Parallel()
	def := onDocker(t, "python")
	base := testenv.BuildContext(t, "FROM "+testenv.TaskImage(t, "")+"\nCOPY . /context", "kept", "", "ignored", "", ".dockerignore", "ignored\nDockerfile\n.*")
	def.Image, def.DockerPath = "", testenv.BuildContext(t, "# sandq:base BASE=../"+filepath.Base(base)+"\nARG BASE\nFROM $BASE")
	baseTag := forget(t, base, nil)
	tag := forget(t, def.DockerPath, nil)

	var progress, rivalProgress strings.Builder
	instance := testenv.Instance(t)
	var rival errgroup.Group
	rival.Go(func() error {
		s, err := Open(t.Context(), def, Host{Instance: instance, Progress: &rivalProgress})
		if err == nil {
			err = s.Close()
		}
		return err
	})
	s := openAs(t, def, Host{Instance: instance, Progress: &progress})
	require.NoError(t, rival.Wait())
	assert.Equal(t, 1, strings.Count(progress.String()+rivalProgress.String(), "tagged "+baseTag))
	assert.Equal(t, 1, strings.Count(progress.String()+rivalProgress.String(), "tagged "+tag))
	progress.Reset()

	testenv.Output(t, "docker", "image", "rm", "--force", s.Policy().Image)
	assert.Equal(t, "kept", succeed(t, start(t, s, Request{}), shell("ls -A /context")))
	assert.Contains(t, progress.String(), tag)
}
