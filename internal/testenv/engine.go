package testenv

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// engineVariables choose the tests' engine, as they do a user's. Package sandbox reads them, and the
// commands that tests start get them. A test that is about Docker itself names that engine.
var engineVariables = []string{"SANDQ_ENGINE", "SANDQ_ENGINE_DIR", "SANDQ_RUNTIME", "SANDQ_CGROUPS"}

// Tests stay out of the folders that the user's own sandq uses.
func init() {
	_ = os.Setenv("XDG_STATE_HOME", filepath.Join(os.TempDir(), fmt.Sprint("sandq-test-state-", os.Getuid())))
	if cache, err := os.UserCacheDir(); err == nil && os.Getenv("SANDQ_ENGINE_DIR") == "" {
		_ = os.Setenv("SANDQ_ENGINE_DIR", filepath.Join(cache, "sandq-test"))
	}
}

// Engine is "docker" or "oci": the engine of the sandboxes that name none.
func Engine() string {
	if name := os.Getenv("SANDQ_ENGINE"); name != "" {
		return name
	}
	return "docker"
}

// Object is a container or a network, on either engine.
type Object struct {
	ID, Worker string
	network    bool
}

// Objects lists all that an instance has on both engines.
func Objects(t testing.TB, instance string) []Object {
	t.Helper()
	return slices.Concat(dockerObjects(t, instance), ociObjects(t, instance))
}

// Containers lists the ids of an instance's containers, running or not.
func Containers(t testing.TB, instance string) (ids []string) {
	t.Helper()
	for _, object := range Objects(t, instance) {
		if !object.network {
			ids = append(ids, object.ID)
		}
	}
	return ids
}

// Instance returns an instance name of the test's own, and fails the test if
// a container or network of that instance outlives it. Call it before starting
// anything, so that its check runs last.
func Instance(t testing.TB) string {
	t.Helper()
	instance := UniqueName()
	t.Cleanup(func() {
		left := Objects(t, instance)
		for giveUp := time.Now().Add(30 * time.Second); len(left) > 0 && time.Now().Before(giveUp); {
			time.Sleep(100 * time.Millisecond)
			left = Objects(t, instance)
		}
		assert.Empty(t, left, "left behind")
		for _, object := range left {
			if object.network {
				_ = exec.Command("docker", "network", "rm", object.ID).Run()
			} else {
				_ = RemoveContainers(object.ID)
			}
		}
	})
	return instance
}

// RemoveContainers ends containers behind their owner's back.
func RemoveContainers(ids ...string) (err error) {
	for _, id := range ids {
		command := engineCommand(id, []string{"rm", "--force", "--volumes", id}, []string{"delete", "--force", id})
		if said, failure := command.CombinedOutput(); failure != nil {
			err = fmt.Errorf("%v: %w: %s", command, failure, said)
		}
	}
	return err
}

// Exec returns a command that runs a program in a container, behind its supervisor's back.
func Exec(id string, argv ...string) *exec.Cmd {
	args := append([]string{"exec", id}, argv...)
	if _, found := readRecord(id); !found || os.Geteuid() == 0 {
		return engineCommand(id, args, args)
	}
	// An ordinary user's runtime works only in the engine's user namespace.
	return exec.Command("nsenter", append([]string{"--target", initPID(id), "--user", "--preserve-credentials",
		"--mount", "--pid", "--root"}, argv...)...)
}

// Top returns a command that prints the command lines of a container's processes. It starts none in there.
func Top(id string) *exec.Cmd {
	if _, found := readRecord(id); !found {
		return exec.Command("docker", "top", id)
	}
	return exec.Command("sh", "-c", `cat /proc/"$0"/root/proc/[0-9]*/cmdline; true`, initPID(id))
}

// Settings is all that the engines have stored of how an instance's containers were made.
func Settings(t testing.TB, instance string) (text string) {
	t.Helper()
	for _, id := range Containers(t, instance) {
		if _, found := readRecord(id); found {
			text += strings.Join(readFiles(t, ociPath("containers", id, "*.json")), "\n")
		} else {
			text += Output(t, "docker", "inspect", id)
		}
	}
	return text
}

// SnapshotParts has an entry for each record, layer or image that an instance's snapshots keep on either
// engine. It holds any variables that are stored with that.
func SnapshotParts(t testing.TB, instance string) (parts []string) {
	t.Helper()
	records := readFiles(t, ociPath("images", "snapshots", "*.json"))
	layers := readFiles(t, ociPath("images", "layers", "*", "layer.json"))
	parts = slices.DeleteFunc(append(records, layers...), func(text string) bool {
		return !strings.Contains(text, instance)
	})
	if Engine() == "oci" && dockerAddress() == "" {
		return parts
	}
	query := url.Values{"all": {"1"}, "filters": {`{"label": ["sandq.instance=` + instance + `"]}`}}.Encode()
	var volumes struct{ Volumes []json.RawMessage }
	var images []json.RawMessage
	askDocker(t, "/volumes?"+query, &volumes)
	askDocker(t, "/images/json?"+query, &images)
	for _, part := range append(images, volumes.Volumes...) {
		parts = append(parts, string(part))
	}
	return parts
}

// OnOCI leaves a test of the oci engine out of a run on Docker, whose host may be unable to run it.
func OnOCI(t testing.TB) {
	t.Helper()
	if Engine() != "oci" {
		t.Skip("needs SANDQ_ENGINE=oci, which make test sets on a host that can run that engine")
	}
}
