package testenv

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

var binaries sync.Map

// Binary builds "sandq", "enqueue" or "worker" into bin/test and returns its path. Go
// relinks only what changed, so the packages of one run share the work.
// SANDQ_TEST_BINARIES, which make sets, names a folder that has them already.
func Binary(t testing.TB, command string) string {
	t.Helper()
	if folder := os.Getenv("SANDQ_TEST_BINARIES"); folder != "" {
		return filepath.Join(folder, command)
	}
	if path, found := binaries.Load(command); found {
		return path.(string)
	}
	folder := filepath.Join(Root(), "bin", "test")
	require.NoError(t, os.MkdirAll(folder, 0o750))
	lock := flock.New(filepath.Join(folder, command+".lock"))
	require.NoError(t, lock.Lock())
	defer func() { _ = lock.Unlock() }()
	path := filepath.Join(folder, command)
	Output(t, "go", "build", "-C", Root(), "-o", path, "./cmd/"+command)
	binaries.Store(command, path)
	return path
}
