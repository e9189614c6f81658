//go:build !long

package deploy

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

// fillGoImage makes a stand-in for Go that hands over commands built outside,
// since a compile with no cache takes minutes. With the tag "long", it is the real one.
func fillGoImage(t *testing.T, root string) {
	require.NoError(t, os.MkdirAll(filepath.Join(root, "bin"), 0o750))
	script := "#!/bin/sh\n[ \"$1\" != build ] || { mkdir /out && cp /opt/go/worker /opt/go/enqueue /out; }\n"
	require.NoError(t, os.WriteFile(filepath.Join(root, "bin", "go"), []byte(script), 0o700)) //nolint:gosec // it is a program
	testenv.Output(t, "install", "-m", "755", testenv.Binary(t, "worker"), testenv.Binary(t, "enqueue"), root)
}
