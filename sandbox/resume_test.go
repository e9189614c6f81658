package sandbox

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// relayed puts a proxy between the definition and Docker.
func relayed(t *testing.T, def *Definition) *loopback.Proxy {
	relay := testenv.ProxyDocker(t)
	def.Engine, def.BaseURL = EngineDocker, relay.URL()
	return relay
}

// cut breaks every connection for an instant.
func cut(t *testing.T, relay *loopback.Proxy, c *Container) {
	relay.Partition()
	testenv.Eventually(t, func(collect *assert.CollectT) { assert.Equal(collect, Reattaching, c.State()) })
	relay.Heal()
}

func TestASessionThatHasUsedUpItsPIDsIsAttachedAgainWithItsProxy(t *testing.T) {
	t.Parallel()
	def := local(t, "python")
	def.NetworkPolicy, def.AllowedHosts = jobs.NetworkAllowlist, []string{"listed.invalid"}
	relay := relayed(t, &def)
	c := start(t, open(t, def), Request{Budget: limits.Budget{PIDs: 8}})
	require.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), 0))
	cell := python(`
import subprocess, urllib.request
try:
    while True: subprocess.Popen(["sleep", "300"])
except OSError: pass`)
	cell.Mode = supervisor.Cell
	succeed(t, c, cell)

	cut(t, relay, c)
	cell.Source = []byte(`
try: urllib.request.urlopen("http://unlisted.invalid")
except urllib.error.HTTPError as refusal: print(refusal.code)`)
	assert.Equal(t, "403", succeed(t, c, cell))
	assert.Len(t, c.Denials(), 1)
}

// Podman and gVisor go this way too: the program that brings the stream runs in the container.
func TestAContainerWithDockerOptionsIsAttachedAgainFromInside(t *testing.T) {
	t.Parallel()
	def := local(t, "plain")
	def.Floor, def.DockerOptions = "off", map[string]any{"GroupAdd": []any{"44"}}
	relay := relayed(t, &def)
	s := open(t, def)
	c := start(t, s, Request{})
	require.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), 0))
	succeed(t, c, shell("echo kept >note"))

	cut(t, relay, c)
	assert.Equal(t, "kept", succeed(t, c, shell("kill -9 -1; cat note")))
	assert.Equal(t, []string{c.ID()}, testenv.Containers(t, s.host.Instance))
}

// StartOldMachine is startOldMachine with the settings of any definition.
func StartOldMachine(t *testing.T, instance string, def *Definition) (id string) {
	spec := def.spec()
	return startOldMachine(t, instance, def.Image, spec.Digest())
}

// oldSettings is the digest that release 6ccb04e gave a default machine with SET=1.
const oldSettings = "7cce75078ffe03a726758794699ed7b8"

// startOldMachine starts a leased machine as release 6ccb04e did, with its supervisor and its label.
func startOldMachine(t *testing.T, instance, image, settings string) (id string) {
	volume := t.TempDir()
	testenv.Output(t, "sh", "-ec", `mkdir "$1/current"; gunzip <"$0" >"$1/current/supervisor"; chmod -R a+rx "$1"`,
		"testdata/6ccb04e/supervisor-"+runtime.GOARCH+".gz", volume)
	handover, err := os.ReadFile(filepath.Join("testdata", "6ccb04e", "handover.json"))
	require.NoError(t, err)
	handover = []byte(strings.Replace(string(handover), oldSettings, settings, 1))
	handover = regexp.MustCompile(`sha256:\w+`).ReplaceAll(handover, []byte(inspect(t, "image", image, "{{.Id}}")))
	id = testenv.Output(t, "docker", "run", "--detach", "--interactive", "--rm", "--network=none", "--log-driver=none",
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
	testenv.Output(t, "docker", "exec", id, "sh", "-c", "echo kept >/note")
	return id
}

func TestAMachineThatTheLastReleaseLeasedIsResumed(t *testing.T) {
	t.Parallel()
	def, host := DefaultMachine("default"), Host{Instance: testenv.Instance(t)}
	def.Engine, def.Image = EngineDocker, testenv.Image(t, "plain")
	id := startOldMachine(t, host.Instance, def.Image, oldSettings)
	_, _, err := openAs(t, def, host).Resume(t.Context(), id, 0)
	require.ErrorIs(t, err, ErrOtherSettings)

	def.Environment = map[string]string{"SET": "1"}
	relay := relayed(t, &def)
	s := openAs(t, def, host)
	_, err = s.Reap(t.Context(), func(string) bool { return false })
	require.NoError(t, err)
	c, request, err := s.Resume(t.Context(), id, 0)
	require.NoError(t, err)
	assert.Equal(t, limits.GiB, request.Budget.Memory)
	require.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), time.Minute))
	assert.Equal(t, "kept []", succeed(t, c, shell("echo $(cat /note) [$SECRET]")))

	cut(t, relay, c)
	assert.Equal(t, "kept []", succeed(t, c, shell("echo $(cat /note) [$SECRET]")))
	require.NoError(t, c.Remove())
	assert.Empty(t, testenv.Containers(t, host.Instance))
}
