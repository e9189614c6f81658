package testenv

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
)

// StartOldMachine starts a leased machine as release 6ccb04e did, with its supervisor and its label.
func StartOldMachine(t *testing.T, instance, image string) (id string) {
	volume, fixtures := t.TempDir(), filepath.Join(Root(), "sandbox", "testdata", "6ccb04e")
	Output(t, "sh", "-ec", `mkdir "$1/current"; gunzip <"$0" >"$1/current/supervisor"; chmod -R a+rx "$1"`,
		fixtures+"/supervisor-"+runtime.GOARCH+".gz", volume)
	handover, err := os.ReadFile(filepath.Join(fixtures, "handover.json"))
	require.NoError(t, err)
	imageID := Output(t, "docker", "image", "inspect", "--format", "{{.Id}}", image)
	handover = regexp.MustCompile(`sha256:\w+`).ReplaceAll(handover, []byte(imageID))
	id = Output(t, "docker", "run", "--detach", "--interactive", "--rm", "--network=none", "--log-driver=none",
		"--env=SECRET=old", "--label=sandq.managed=true", "--label=sandq.instance="+instance,
		"--label=sandq.role=sandbox",
		"--label=sandq.topology="+instance, "--label=sandq.worker=dead", "--label=sandq.lasting="+string(handover),
		"--volume="+volume+":"+supervisor.Volume+":ro", "--entrypoint="+supervisor.Program, image)
	t.Cleanup(func() { _ = exec.Command("docker", "rm", "--force", id).Run() })

	// Its Hello: a machine that starts in /tmp, with a marker and an hour's grace. Half a frame follows.
	marker := sha256.Sum256([]byte("resume " + id))
	config := slices.Concat([]byte("\x00\x00\x10\x04/tmp\x00\x00\x20"), marker[:])
	config = append(binary.AppendUvarint(config, uint64(time.Hour)), 0, 0, 0)
	worker := exec.Command("docker", "attach", "--sig-proxy=false", id)
	stdin, _ := worker.StdinPipe()
	stdout, _ := worker.StdoutPipe()
	require.NoError(t, worker.Start())
	defer func() { _, _ = worker.Process.Kill(), worker.Wait() }()
	_, err = stdin.Write(wire.Append(nil, wire.Hello, 2, config))
	require.NoError(t, err)
	_, err = wire.ReadFrame(stdout)
	require.NoError(t, err)
	// More than the pipes on its way hold.
	_, err = stdin.Write(wire.Append(nil, wire.Prepare, 9, make([]byte, 1<<20))[:512<<10])
	require.NoError(t, err)
	Output(t, "docker", "exec", id, "sh", "-c", "echo kept >/note")
	return id
}
