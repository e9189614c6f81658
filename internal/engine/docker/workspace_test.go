package docker

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sandq/sandq/internal/engine"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/limits"
)

func TestOnlyTheMeantFolderIsMounted(t *testing.T) {
	t.Parallel()
	folder, spec := t.TempDir(), local(t, "python")
	spec.Workspace = &engine.Workspace{Path: folder}
	s := open(t, spec)
	tenant := start(t, s, engine.Request{Tenant: "acme"})
	subfolder, _ := s.workspace.Subfolder(engine.Request{Tenant: "acme"}, "")

	t.Run("a mount of another folder is noticed", func(t *testing.T) {
		assert.ErrorContains(t, topologyOf(t, s, tenant).confirmWorkspace(t.Context(), tenant.ID(), "."), "did not mount")
	})
	t.Run("a link in a subfolder's place is not followed", func(t *testing.T) {
		request := engine.Request{Budget: limits.DefaultBudget(), Tenant: "other"}
		theirs, _ := s.workspace.Subfolder(request, "")
		link := filepath.Join(folder, theirs)
		for _, target := range []string{t.TempDir(), filepath.Base(subfolder)} {
			require.NoError(t, os.Symlink(target, link))
			_, err := s.Start(t.Context(), request)
			assert.ErrorContains(t, err, "workspace: ")
			require.NoError(t, os.Remove(link))
		}
	})
}
