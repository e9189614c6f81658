package testenv

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// This file reads the oci engine's folder itself, since that engine's own tests import this package.

func ociPath(parts ...string) string {
	return filepath.Join(os.Getenv("SANDQ_ENGINE_DIR"), filepath.Join(parts...))
}

// otherEngines has the folders from [OtherEngine], as keys.
var otherEngines sync.Map

// OtherEngine returns the folder of a new oci engine, whose containers this package finds too. Give it
// $SANDQ_ENGINE_DIR as its shared images.
func OtherEngine(t testing.TB) string {
	t.Helper()
	OnOCI(t)
	folder := t.TempDir()
	otherEngines.Store(folder, true)
	t.Cleanup(func() {
		defer otherEngines.Delete(folder)
		left := func() []string { return containerIDs(t, folder) }
		if !assert.Eventually(t, func() bool { return len(left()) == 0 }, 30*time.Second, 50*time.Millisecond, "left behind") {
			_ = RemoveContainers(left()...)
		}
		// An ordinary user's layers belong to its subordinate ids.
		_ = exec.Command("unshare", "--map-auto", "--map-root-user", "rm", "-rf", filepath.Join(folder, "images")).Run()
	})
	return folder
}

func engineFolders() []string {
	folders := []string{ociPath()}
	for folder := range otherEngines.Range {
		folders = append(folders, folder.(string))
	}
	return folders
}

func containerIDs(t testing.TB, engine string) (ids []string) {
	folders, err := os.ReadDir(filepath.Join(engine, "containers"))
	if !os.IsNotExist(err) {
		require.NoError(t, err)
	}
	for _, folder := range folders {
		ids = append(ids, folder.Name())
	}
	return ids
}

// containerPath is that of a file in a container's folder, on whichever engine has it.
func containerPath(id, name string) string {
	for _, engine := range engineFolders() {
		if _, err := os.Stat(filepath.Join(engine, "containers", id)); err == nil {
			return filepath.Join(engine, "containers", id, name)
		}
	}
	return ociPath("containers", id, name)
}

// ociObjects lists the containers that have a folder, running or not.
func ociObjects(t testing.TB, instance string) (objects []Object) {
	t.Helper()
	for _, engine := range engineFolders() {
		for _, id := range containerIDs(t, engine) {
			if record, found := readRecord(id); found && record.Instance == instance {
				objects = append(objects, Object{ID: id, Worker: record.Worker})
			}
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
	text, _ := os.ReadFile(containerPath(id, "record.json"))
	err := json.Unmarshal(text, &record)
	return record, err == nil
}

// initPID is the host's id of a container's PID 1.
func initPID(id string) string {
	text, _ := os.ReadFile(containerPath(id, "pid"))
	return strings.TrimSpace(string(text))
}

// engineCommand is docker with the arguments; or, for a container of oci's, its runtime with oci's.
func engineCommand(id string, docker, oci []string) *exec.Cmd {
	record, found := readRecord(id)
	if !found {
		return exec.Command("docker", docker...)
	}
	return exec.Command(record.Runtime.Path, append([]string{"--root", containerPath(id, "state")}, oci...)...)
}

// ociImageFile exists while the engine has the image, whose name must have its tag.
func ociImageFile(name string) string {
	return ociPath("images", "names", fmt.Sprintf("%x.json", sha256.Sum256([]byte(name))))
}
