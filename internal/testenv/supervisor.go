package testenv

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/builder"
)

// While the supervisor is being changed, tests and the commands that they start use one built from source.
func init() {
	tree := builder.Tree(Root())
	if os.Getenv(supervisor.DistVariable) != "" || !errors.Is(tree.Check(), builder.ErrStale) {
		return
	}
	if err := useSupervisorFromSource(tree); err != nil {
		panic("building the supervisor: " + err.Error())
	}
}

func useSupervisorFromSource(tree builder.Tree) error {
	digest, err := tree.SourceDigest()
	if err != nil {
		return err
	}
	folder := filepath.Join(string(tree), "bin", "supervisor-"+digest[:16])
	if _, err := os.Stat(folder); err != nil {
		partial := folder + "-" + UniqueName()
		defer func() { _ = os.RemoveAll(partial) }()
		if err := errors.Join(os.MkdirAll(partial, 0o755), tree.Build(partial, runtime.GOARCH)); err != nil {
			return err
		}
		_ = os.Rename(partial, folder) // another package's tests may have been first
	}
	return os.Setenv(supervisor.DistVariable, folder)
}

// DistinctSupervisor returns a value for [supervisor.DistVariable] that has the
// usual program, but a digest, and so a volume, of its own.
func DistinctSupervisor(t testing.TB) string {
	t.Helper()
	folder, name := t.TempDir(), "linux-"+runtime.GOARCH+".gz"
	compressed, err := os.ReadFile(filepath.Join(cmp.Or(os.Getenv(supervisor.DistVariable), builder.Tree(Root()).Dist()), name))
	require.NoError(t, err)
	longer := bytes.NewBuffer(compressed)
	emptyMember := gzip.NewWriter(longer)
	emptyMember.Comment = UniqueName()
	require.NoError(t, emptyMember.Close())
	require.NoError(t, os.WriteFile(filepath.Join(folder, name), longer.Bytes(), 0o600))
	return folder
}
