// Package testenv gives tests the real services that they run against. A
// missing service fails the test; only missing evaluation data skips it.
package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
)

// A test starts in its package's folder, and may leave it.
var root = func() string {
	folder, _ := os.Getwd()
	for folder != filepath.Dir(folder) {
		if _, err := os.Stat(filepath.Join(folder, "internal", "testenv")); err == nil {
			break
		}
		folder = filepath.Dir(folder)
	}
	return folder
}()

// Root is the repository's top folder.
func Root() string { return root }

// RepositoryFile returns the text of a file, given its path from [Root].
func RepositoryFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(), path))
	require.NoError(t, err)
	return string(text)
}

// Data returns the path of a public evaluation file, and skips the test if it
// is absent: these files are not part of the repository. They are looked for
// in $SANDQ_TEST_DATA, or else in shared/data beside the checkout.
func Data(t testing.TB, name string) string {
	t.Helper()
	folder := os.Getenv("SANDQ_TEST_DATA")
	if folder == "" {
		folder = filepath.Join(Root(), "..", "shared", "data")
	}
	path := filepath.Join(folder, name)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("needs the public data file %s; see docs/internals/development.md", name)
	}
	return path
}

// Heavy leaves a test out of a run with -short, because what it needs is slow
// to install or to run. CI runs without -short.
func Heavy(t testing.TB, needs string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("needs %s; make test-all runs it", needs)
	}
}

// UniqueName is a short name that no other test uses.
func UniqueName() string { return "test-" + strings.ToLower(uuid.NewString()[:8]) }
