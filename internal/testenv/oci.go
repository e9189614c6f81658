package testenv

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// This file reads the oci engine's folder itself, since that engine's own tests import this package.

func ociPath(parts ...string) string {
	return filepath.Join(os.Getenv("SANDQ_ENGINE_DIR"), filepath.Join(parts...))
}

// ociObjects lists the containers that have a folder, running or not.
func ociObjects(t testing.TB, instance string) (objects []Object) {
	t.Helper()
	records, err := filepath.Glob(ociPath("containers", "*", "record.json"))
	require.NoError(t, err)
	for _, path := range records {
		var record struct{ Instance, Worker string }
		text, _ := os.ReadFile(path) // it may have just gone
		if json.Unmarshal(text, &record) == nil && record.Instance == instance {
			objects = append(objects, Object{ID: filepath.Base(filepath.Dir(path)), Worker: record.Worker})
		}
	}
	return objects
}

func isOnOCI(id string) bool {
	_, err := os.Stat(ociPath("containers", id, "record.json"))
	return err == nil
}

// ociImageFile exists while the engine has the image, whose name must have its tag.
func ociImageFile(name string) string {
	return ociPath("images", "names", fmt.Sprintf("%x.json", sha256.Sum256([]byte(name))))
}

func ociCommand(args ...string) *exec.Cmd { return exec.Command("runc", args...) }
