package testenv

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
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
	folders, err := os.ReadDir(ociPath("containers"))
	if !os.IsNotExist(err) {
		require.NoError(t, err)
	}
	for _, folder := range folders {
		if record, found := readRecord(folder.Name()); found && record.Instance == instance {
			objects = append(objects, Object{ID: folder.Name(), Worker: record.Worker})
		}
	}
	return objects
}

// readFiles leaves out those that go meanwhile.
func readFiles(t testing.TB, pattern string) (texts []string) {
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	for _, path := range paths {
		if text, err := os.ReadFile(path); err == nil {
			texts = append(texts, string(text))
		}
	}
	return texts
}

type ociRecord struct {
	Instance, Worker string
	Runtime          struct{ Path string }
}

func readRecord(id string) (record ociRecord, found bool) {
	text, _ := os.ReadFile(ociPath("containers", id, "record.json"))
	err := json.Unmarshal(text, &record)
	return record, err == nil
}

// initPID is the host's id of a container's PID 1.
func initPID(id string) string {
	text, _ := os.ReadFile(ociPath("containers", id, "pid"))
	return strings.TrimSpace(string(text))
}

// engineCommand is docker with the arguments; or, for a container of oci's, its runtime with oci's.
func engineCommand(id string, docker, oci []string) *exec.Cmd {
	record, found := readRecord(id)
	if !found {
		return exec.Command("docker", docker...)
	}
	return exec.Command(record.Runtime.Path, append([]string{"--root", ociPath("containers", id, "state")}, oci...)...)
}

// ociImageFile exists while the engine has the image, whose name must have its tag.
func ociImageFile(name string) string {
	return ociPath("images", "names", fmt.Sprintf("%x.json", sha256.Sum256([]byte(name))))
}
