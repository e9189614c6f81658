//go:build linux

package oci

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// innerVariable is set in a copy of the test binary that a test has started, to what that needs to know.
const innerVariable = "SANDQ_TEST_INNER"

func pythonSpec(t *testing.T) engine.Spec {
	return engine.Spec{
		Name: "test", Image: engine.ImageSource{Image: pythonImage(t)}, Network: engine.Network{Policy: jobs.NetworkNone},
	}
}

func open(t *testing.T, spec engine.Spec, instance string) *Sandbox {
	s := dial(t, spec, engine.Host{Instance: instance, Worker: testenv.UniqueName(), Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	require.NoError(t, s.Enforceable())
	_, err := s.Prepare(t.Context(), nil, nil)
	require.NoError(t, err)
	return s
}

var machineRequest = engine.Request{Budget: limits.DefaultMachineBudget()}

func start(t *testing.T, s *Sandbox) *engine.Container {
	c, err := s.Start(t.Context(), machineRequest)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Remove()) })
	return c
}

func folderOf(id string) folder { return folder(filepath.Join(containersIn(engineDir()), id)) }

func output(t *testing.T, c *engine.Container, argv ...string) string {
	var said strings.Builder
	exit, err := c.Run(t.Context(), supervisor.Step{Argv: argv, Retain: true, Output: func(_ limits.Stream, data []byte) bool {
		said.Write(data)
		return true
	}})
	require.NoError(t, err)
	require.True(t, exit.Cause == supervisor.Exited && exit.Code == 0 && exit.Signal == 0, "%+v: %s", exit, &said)
	return strings.TrimSpace(said.String())
}

func needRoot(t *testing.T, what string) {
	testenv.OnOCI(t)
	testenv.Heavy(t, what)
	if os.Geteuid() != 0 {
		t.Skip("only root can set up " + what)
	}
}

func TestTheEngineWorksForAnOrdinaryUser(t *testing.T) {
	testenv.Heavy(t, "the engine's suite, a second time")
	needRoot(t, "a run of this package's tests as another user")
	testenv.Output(t, filepath.Join(testenv.Root(), "scripts", "need.sh"), "uidmap")
	home, err := os.MkdirTemp("", "sandq-user") // nobody could not enter t.TempDir
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(home)) })
	require.NoError(t, os.Chmod(home, 0o755))
	self, _ := os.Executable()
	testenv.Output(t, "install", self, filepath.Join(home, "test"))
	testenv.Output(t, "sh", "-c", `docker save "$0" >"$1" && chmod a+r "$1"`, pythonImage(t), filepath.Join(home, "image"))

	// The ranges are seen only in this mount namespace.
	const script = `echo "$1" >ids && install -d -o 65534 -g 65534 "$SANDQ_ENGINE_DIR" &&
		mount --bind ids /etc/subuid && mount --bind ids /etc/subgid && umask 077 &&
		exec setpriv --reuid 65534 --regid 65534 --clear-groups ./test -test.parallel 3`
	for name, ids := range map[string]string{"subordinate": "65534:2000000:65536", "own": ""} {
		t.Run("with "+name+" ids", func(t *testing.T) {
			run := exec.Command("unshare", "--mount", "sh", "-c", script, "sh", ids)
			run.Dir, run.Env = home, append(os.Environ(), "HOME="+home, "SANDQ_CGROUPS=off",
				"SANDQ_ENGINE_DIR="+filepath.Join(home, name), archiveVariable+"="+filepath.Join(home, "image"))
			said, err := run.CombinedOutput()
			assert.NoError(t, err, "%s", said)
		})
	}
}

func TestAKilledWorkerLeavesOnlyWhatIsLeased(t *testing.T) {
	t.Parallel()
	spec := pythonSpec(t)
	spec.Services = []engine.Service{{
		Name: "db", Image: spec.Image, Command: []string{"sleep", "600"}, Budget: limits.DefaultBudget(),
	}}
	if instance := os.Getenv(innerVariable); instance != "" {
		s := open(t, spec, instance)
		plain, leased := start(t, s), start(t, s)
		output(t, leased, "sh", "-c", "echo kept >/tmp/file")
		require.NoError(t, leased.Keep(t.Context(), time.Now().Add(time.Hour), time.Minute))
		pid, _ := shimsPID(t.Context(), struct{}{})
		fmt.Println(plain.ID(), leased.ID(), pid)
		_, _ = os.Stdin.Read(make([]byte, 1))
		return
	}
	for _, shimToo := range []bool{false, true} {
		instance := testenv.Instance(t)
		victim := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
		victim.Env = append(os.Environ(), innerVariable+"="+instance)
		_, _ = victim.StdinPipe()
		stdout, _ := victim.StdoutPipe()
		require.NoError(t, victim.Start())
		var plain, leased string
		var shimPID int
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		_, err := fmt.Sscan(line, &plain, &leased, &shimPID)
		require.NoError(t, err, line)
		r, err := folderOf(plain).record()
		require.NoError(t, err)
		if shimToo {
			require.NoError(t, unix.Kill(shimPID, unix.SIGKILL))
		}
		require.NoError(t, victim.Process.Kill())
		_ = victim.Wait()

		kept := []string{leased, leased + "-db"}
		testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, kept, running(t, instance)) })
		s := open(t, spec, instance)
		if shimToo {
			_, err := s.Reap(t.Context(), func(string) bool { return true })
			require.NoError(t, err)
		}
		testenv.Eventually(t, func(c *assert.CollectT) { assert.Equal(c, kept, testenv.Containers(t, instance)) })
		for _, name := range r.Cgroup.folders() {
			assert.True(t, r.Cgroup == "" || !exists(name), name)
		}
		mounts, _ := os.ReadFile("/proc/self/mountinfo")
		assert.NotContains(t, string(mounts), containersIn(engineDir()))

		c, _, err := s.Resume(t.Context(), leased, 0)
		require.NoError(t, err)
		assert.Equal(t, "kept", output(t, c, "cat", "/tmp/file"))
		require.NoError(t, c.Remove())
		testenv.Eventually(t, func(c *assert.CollectT) {
			stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", shimPID))
			assert.True(c, err != nil || strings.Contains(string(stat), ") Z "), "the shim has ended")
		})
	}
}

func TestAStartThatIsCutShortLeavesNothing(t *testing.T) {
	t.Parallel()
	instance := testenv.Instance(t)
	s := open(t, pythonSpec(t), instance)
	for patience := time.Millisecond; ; patience += patience / 2 {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		c, err := s.Start(ctx, machineRequest)
		cancel()
		if err == nil {
			require.NoError(t, c.Remove())
			return
		}
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Empty(t, testenv.Containers(t, instance))
	}
}

func TestABusyMachineStandsStillForASnapshot(t *testing.T) {
	t.Parallel()
	spec := pythonSpec(t)
	spec.Machine = true
	s := open(t, spec, testenv.Instance(t))
	image, err := s.serviceImage(t.Context(), spec.Image)
	require.NoError(t, err)
	c, h, err := s.startWith(t.Context(), machineRequest, image, nil)
	require.NoError(t, err)
	defer func() { assert.NoError(t, c.Remove()) }()
	output(t, c, "sh", "-c", "touch /log; while /bin/echo >>/log; do sleep 0.01; done >/dev/null 2>&1 &")
	size := func() int {
		log, _ := os.ReadFile(h.path("upper/log"))
		return len(log)
	}
	require.NoError(t, h.Freeze(t.Context()))
	frozen := size()
	time.Sleep(200 * time.Millisecond)
	assert.Equal(t, frozen, size())
	h.thaw(h.record, nil) // as the next owner does, if this one dies here
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, size(), frozen) })
}

func TestOnlyAKillForMemoryDuringAStepExplainsAContainersEnd(t *testing.T) {
	t.Parallel()
	s := open(t, pythonSpec(t), testenv.Instance(t))
	if s.spec.CgroupsOff {
		t.Skip("only a cgroup kills the supervisor")
	}
	r := engine.Request{Budget: limits.Budget{Memory: 64 * limits.MiB, PIDs: 16, Scratch: limits.MiB}}
	image, err := s.serviceImage(t.Context(), s.spec.Image)
	require.NoError(t, err)
	c, h, err := s.startWith(t.Context(), r, image, nil)
	require.NoError(t, err)
	defer func() { assert.NoError(t, c.Remove()) }()
	before := time.Now()
	require.Error(t, execute(t.Context(), c, []string{"python3", "-c", "b'x' * (100 << 20)"}))
	after := time.Now()
	output(t, c, "true")
	require.NoError(t, h.init().kill(t.Context()))
	assert.Equal(t, engine.OutOfMemory, h.End(t.Context(), before))
	assert.Equal(t, engine.Unexplained, h.End(t.Context(), after))
}

// links writes a layer in which the runtime's mount points and tables lead to a folder of the host.
func links(to io.Writer, outside string) (err error) {
	archive := tar.NewWriter(to)
	for name := range strings.FieldsSeq("proc sys dev .sandq workspace data etc/hosts etc/passwd etc/group") {
		target := strings.Repeat("../", 20) + outside
		if strings.HasPrefix(name, "etc") {
			target += "/passwd"
		}
		err = errors.Join(err, archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}))
	}
	return errors.Join(err, archive.Close())
}

func TestAnImagesLinksDoNotLeadToTheHost(t *testing.T) {
	t.Parallel()
	spec, outside := pythonSpec(t), t.TempDir()
	spec.Machine, spec.Workspace = true, &engine.Workspace{Path: t.TempDir()}
	require.NoError(t, os.WriteFile(filepath.Join(outside, "passwd"), []byte("secret:x:0:0::/secret:\n"), 0o644))
	before := testenv.Output(t, "ls", "-lA", "--full-time", outside)
	s := open(t, spec, testenv.Instance(t))
	base, err := s.serviceImage(t.Context(), spec.Image)
	require.NoError(t, err)
	key := "links to " + outside
	require.NoError(t, s.store.Derive(t.Context(), base, key, func(archive io.Writer) error {
		return links(archive, outside)
	}))
	image, err := s.store.Derived(key)
	require.NoError(t, err)
	image.Config.Volumes = map[string]struct{}{"/data/volume": {}}

	c, err := s.startFrom(t.Context(), machineRequest, image)
	require.NoError(t, err)
	defer func() { assert.NoError(t, c.Remove()) }()
	assert.NotContains(t, output(t, c, "sh", "-c", "env; cat /etc/passwd; touch /data/volume/file /workspace/file"), "secret")
	assert.Equal(t, before, testenv.Output(t, "ls", "-lA", "--full-time", outside))
}

func TestATreeOfAnyDepthIsRemoved(t *testing.T) {
	testenv.OnOCI(t)
	t.Parallel()
	top := filepath.Join(t.TempDir(), "top")
	require.NoError(t, os.MkdirAll(top+strings.Repeat("/d", 300), 0o700))
	require.NoError(t, os.Symlink(filepath.Dir(top), top+"/d/link"))
	require.NoError(t, shim.RemoveAll(t.Context(), top))
	assert.NoDirExists(t, top)
	assert.DirExists(t, filepath.Dir(top))
}

const reachOut = `
import socket, sys
def reach(host):
    try:
        return socket.create_connection((host, int(sys.argv[1])), 2).recv(9).decode()
    except OSError:
        return "closed"
print(socket.gethostbyname("far.test"), *map(reach, ["far.test", "127.0.0.1", "10.0.2.2"]))
`

// The test runs in a network of its own, from which no packet can leave.
func TestAnUnrestrictedJobReachesAllButTheHostsLoopback(t *testing.T) {
	testenv.Heavy(t, "a router for each container")
	const far = "192.0.2.1"
	router := os.Getenv(innerVariable)
	if router == "" {
		needRoot(t, "a network namespace")
		pythonImage(t)
		testenv.Output(t, filepath.Join(testenv.Root(), "scripts", "need.sh"), "slirp4netns", "passt", "iproute2")
		resolving := filepath.Join(t.TempDir(), "resolv.conf")
		require.NoError(t, os.WriteFile(resolving, []byte("nameserver 127.0.0.53\n"), 0o644))
		self, _ := os.Executable()
		for _, router := range []string{"slirp4netns", "pasta"} {
			run := exec.Command("unshare", "--net", "--mount", "sh", "-ec", `mount --bind "$0" /etc/resolv.conf
				ip link set lo up; ip link add near type veth peer name far; ip link set near up; ip link set far up
				ip address add `+far+`/24 dev near; ip route add default via 192.0.2.2; exec "$@"`,
				resolving, self, "-test.run=^"+t.Name()+"$")
			run.Env = append(os.Environ(), innerVariable+"="+router)
			said, err := run.CombinedOutput()
			assert.NoError(t, err, "%s: %s", router, said)
		}
		return
	}
	listener, err := net.Listen("tcp4", ":0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			_, _ = client.Write([]byte("open"))
			_ = client.Close()
		}
	}()
	names, err := net.ListenPacket("udp4", "127.0.0.53:53")
	require.NoError(t, err)
	defer names.Close()
	go answerAll(names, net.ParseIP(far).To4())

	spec := pythonSpec(t)
	spec.Network.Policy = jobs.NetworkUnrestricted
	s := open(t, spec, testenv.Instance(t))
	s.router = findProgram(router)
	c := start(t, s)
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	assert.Equal(t, far+" open closed closed", output(t, c, "python3", "-c", reachOut, port))
	// The next owner gives it a new router, if a service manager has ended the old one.
	require.NoError(t, c.Keep(t.Context(), time.Now().Add(time.Hour), time.Minute))
	require.NoError(t, folderOf(c.ID()).router().kill(t.Context()))
	c, _, err = s.Resume(t.Context(), c.ID(), 0)
	require.NoError(t, err)
	assert.Equal(t, far+" open closed closed", output(t, c, "python3", "-c", reachOut, port))
	pid := folderOf(c.ID()).router().pid()
	require.NoError(t, c.Remove())
	testenv.Eventually(t, func(c *assert.CollectT) { assert.NoDirExists(c, fmt.Sprint("/proc/", pid)) })
}

// answerAll is a name server that has one address for every name.
func answerAll(server net.PacketConn, address net.IP) {
	for buffer := make([]byte, 512); ; {
		n, client, err := server.ReadFrom(buffer)
		if err != nil {
			return
		}
		reply := buffer[:n]
		reply[2], reply[3] = 0x81, 0x80
		if reply[n-3] == 1 { // the question is for an IPv4 address
			reply[7] = 1
			reply = append(append(reply, 0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4), address...)
		}
		_, _ = server.WriteTo(reply, client)
	}
}

func TestWhatOnlyDockerHasIsRefusedWithAdvice(t *testing.T) {
	for want, spec := range map[string]engine.Spec{
		"docker_options": {DockerOptions: map[string]any{"Privileged": true}},
		"network.name":   {Network: engine.Network{Name: "host"}},
		"both use port":  {Services: []engine.Service{{Name: "a", Ports: []int{80}}, {Name: "b", Ports: []int{80}}}},
	} {
		assert.ErrorContains(t, refuseSettings(&spec), want)
	}
	for setting, want := range map[string]string{
		"user.max_user_namespaces=0":                     "max_user_namespaces=65536",
		"kernel.unprivileged_userns_clone=0":             "userns_clone=1",
		"kernel.apparmor_restrict_unprivileged_userns=1": "{ userns, }",
	} {
		assert.Contains(t, namespaceAdvice(func(name string) string { return strings.TrimPrefix(setting, name+"=") }), want)
	}
}
