package sandbox

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

func readyWhen(command ...string) *Readiness {
	return &Readiness{Command: command, IntervalSeconds: new(limits.Seconds(0.2)), TimeoutSeconds: new(limits.Seconds(30)), Retries: new(100)}
}

func TestEachScopeHasItsOwnServices(t *testing.T) {
	t.Parallel()
	def := onDocker(t, "tools")
	def.Services = []Service{{
		Name: "cache", Image: def.Image, Aliases: []string{"db"}, Ports: []int{6379}, WritablePaths: []string{"/srv"},
		Command:   []string{"sh", "-c", `sleep 0.5; exec redis-server --dir /srv --protected-mode "$PROTECTED"`},
		Budget:    limits.Budget{Memory: 64 * limits.MiB},
		Readiness: readyWhen("redis-cli", "ping"), Environment: map[string]string{"PROTECTED": "no"},
	}}
	s := open(t, def)
	first, second := start(t, s, Request{}), start(t, s, Request{})
	service := sibling(t, first, "service-cache")
	assert.Equal(t, 576*limits.MiB, s.Footprint(Request{Budget: def.Budget}))

	t.Run("reached by name and alias, and by no other scope", func(t *testing.T) {
		assert.Equal(t, "OK\nmine\nOK", succeed(t, first, shell("redis-cli -h db set key mine; redis-cli -h cache get key; redis-cli -h db save")))
		assert.Empty(t, succeed(t, second, shell("redis-cli -h db get key")))
		address := succeed(t, first, shell("getent hosts db | cut -d' ' -f1"))
		assert.Equal(t, "False", succeed(t, second, reaches(address, 6379)))
		assert.Equal(t, "True", succeed(t, first, reaches(address, 6379)))
	})
	t.Run("locked down, with no port published", func(t *testing.T) {
		for field, want := range map[string]string{
			".Config.User": `"65534:65534"`, ".HostConfig.ReadonlyRootfs": "true", ".HostConfig.CapDrop": `["ALL"]`,
			".HostConfig.Memory": "67108864", ".Config.ExposedPorts": `{"6379/tcp":{}}`, "(not .HostConfig.PortBindings)": "true",
		} {
			assert.Equal(t, want, inspect(t, "container", service, "{{json "+field+"}}"), field)
		}
	})
	t.Run("on a bridge where the host has no address", func(t *testing.T) {
		private := sibling(t, first, "private")
		assert.Equal(t, "true", inspect(t, "network", private, "{{.Internal}}"))
		subnet := netip.MustParsePrefix(inspect(t, "network", private, "{{(index .IPAM.Config 0).Subnet}}"))
		addresses, err := net.InterfaceAddrs()
		require.NoError(t, err)
		for _, address := range addresses {
			assert.False(t, subnet.Contains(netip.MustParsePrefix(address.String()).Addr()))
		}
	})
	t.Run("where an unknown name is asked of nobody outside", func(t *testing.T) {
		require.Equal(t, `["127.0.0.1"]`, inspect(t, "container", first.ID(), "{{json .HostConfig.Dns}}"))
		assert.Contains(t, succeed(t, first, python(catchOwnQuery)), "unknown")
	})
	t.Run("listed with their usage and logs", func(t *testing.T) {
		listed, err := s.Containers(t.Context(), false)
		require.NoError(t, err)
		require.Len(t, listed, 4)
		info := listed[slices.IndexFunc(listed, func(c ContainerInfo) bool { return c.Name == service })]
		assert.Equal(t, "service", info.Role)
		assert.Positive(t, info.Memory)
		assert.Equal(t, 64*limits.MiB, info.MemoryLimit)
		var log strings.Builder
		require.NoError(t, s.Logs(t.Context(), info.ID[:12], 100, &log))
		assert.Contains(t, log.String(), "Ready to accept connections")
		assert.ErrorContains(t, s.Logs(t.Context(), first.ID(), 1, &log), "only services keep a log")
	})
	t.Run("never reused by a batch", func(t *testing.T) {
		step := shell("true")
		step.Retain, step.Scrub = false, true
		assert.False(t, run(t, first, step).Clean)
	})
}

// catchOwnQuery shows where the engine forwards a name: to the container's own loopback.
const catchOwnQuery = `
import socket, threading
resolver = socket.socket(type=socket.SOCK_DGRAM)
resolver.bind(("127.0.0.1", 53))
resolver.settimeout(20)
threading.Thread(target=socket.getaddrinfo, args=("unknown.invalid", 80), daemon=True).start()
print(resolver.recv(512))`

func TestAServiceThatFailsIsReportedWithItsLogAndLeavesNothing(t *testing.T) {
	t.Parallel()
	few := readyWhen("sh", "-c", "echo not yet >&2; false")
	few.Retries = new(2)
	for name, test := range map[string]struct {
		script    string
		readiness *Readiness
		want      string
	}{
		"exits":               {"exit 3", readyWhen("false"), "exited with code 3"},
		"never ready":         {"sleep 600", few, "not ready after 2 tries of its readiness command (exit code 1: not yet)"},
		"outlasts the caller": {"sleep 600", &Readiness{Command: []string{"false"}, Retries: new(1), StartPeriodSeconds: 600}, "not ready in time"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			def := local(t, "python")
			def.Services = []Service{{Name: "db", Image: def.Image, Command: []string{"sh", "-c", "echo last words; " + test.script}, Readiness: test.readiness}}
			s := open(t, def)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if test.readiness.StartPeriodSeconds > 0 {
				go cancelOnceAServiceHasLogged(ctx, s, cancel)
			}
			_, err := s.Start(ctx, Request{Budget: def.Budget})
			assert.ErrorContains(t, err, "service db: "+test.want)
			assert.ErrorContains(t, err, "last words")
			assert.Empty(t, testenv.Containers(t, s.host.Instance))
		})
	}
}

func cancelOnceAServiceHasLogged(ctx context.Context, s *Sandbox, cancel func()) {
	defer cancel()
	for log := new(strings.Builder); log.Len() == 0 && ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		listed, _ := s.Containers(ctx, false)
		for _, c := range listed {
			_ = s.Logs(ctx, c.ID, 1, log)
		}
	}
}
