//go:build linux

package oci

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
)

// An unrestricted container's network exists only in its router, so all can have the same addresses.
const ownAddress, gateway, resolver = "10.0.2.100", "10.0.2.2", "10.0.2.3"

// hostFileNames are the files of /etc that each container has from its folder.
var hostFileNames = []string{"hosts", "hostname", "resolv.conf"}

const trustFile = "ca.pem"

// hostFiles has the content of each of hostFileNames. Services share the job's loopback.
func (s *Sandbox) hostFiles(r engine.Request, hostname string) map[string]string {
	hosts, resolving := supervisor.Hosts, "nameserver 127.0.0.1\n"
	if !r.Compiler {
		for i := range s.spec.Services {
			hosts += "127.0.0.1\t" + strings.Join(s.spec.Services[i].Names(), " ") + "\n"
		}
	}
	if s.spec.NetworkOf(r).Policy == jobs.NetworkUnrestricted {
		resolving = "nameserver " + resolver + "\n"
		own, _ := os.ReadFile("/etc/resolv.conf")
		for line := range strings.Lines(string(own)) {
			if strings.HasPrefix(line, "search") || strings.HasPrefix(line, "options") {
				resolving += strings.TrimSpace(line) + "\n"
			}
		}
	}
	return map[string]string{"hosts": hosts, "hostname": hostname + "\n", "resolv.conf": resolving}
}

func (h *handle) policy() jobs.NetworkPolicy { return h.sandbox.spec.NetworkOf(h.Request).Policy }

// installTrust fills the file that the container has as [engine.TrustBundle], if it needs one.
func (h *handle) installTrust() error {
	if h.policy() != jobs.NetworkAllowlist || !h.sandbox.egress.NeedsTrust() {
		return nil
	}
	roots, err := os.ReadFile(h.path("roots"))
	if err != nil {
		return err
	}
	return os.WriteFile(h.path(trustFile), append(roots, "\n"+h.sandbox.egress.Trust(h.Secret)...), 0o644)
}

var detach = shim.Register("detach", func(_ context.Context, argv []string, files []*os.File) (int, error) {
	child, err := shim.Spawn(argv, files...)
	if err != nil {
		return 0, err
	}
	return child.PID, nil
})

// startRouter gives an unrestricted container a way out through the host's sockets, but not to the host's
// loopback, unless it has one.
func (h *handle) startRouter(ctx context.Context) error {
	router := h.router()
	if h.policy() != jobs.NetworkUnrestricted || h.Request.Pod.Beside != "" || router.running() {
		return nil
	}
	if err := errors.Join(os.RemoveAll(string(router)), os.Mkdir(string(router), 0o700)); err != nil {
		return err
	}
	stderr, words, err := router.makeStderr()
	if err != nil {
		return err
	}
	defer words.Close()
	argv, stdin, err := h.routerCommand()
	var pid int
	if err == nil {
		pid, err = detach(ctx, argv, stdin, stderr, stderr)
	}
	closeAll(stdin, stderr)
	if err == nil {
		err = os.WriteFile(router.pidFile(), []byte(strconv.Itoa(pid)), 0o600)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return patiently(ctx, func() error {
		routes, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/route", h.pid))
		if bytes.Contains(routes, []byte("\neth0\t00000000")) {
			return nil
		}
		if router.running() {
			return errors.New("it has no route yet")
		}
		cancel()
		return fmt.Errorf("%s ended: %s", h.sandbox.router, words.take())
	})
}

func (h *handle) routerCommand() (argv []string, stdin *os.File, err error) {
	program, namespace := h.sandbox.router, fmt.Sprintf("/proc/%d/ns/net", h.pid)
	if filepath.Base(program) == "slirp4netns" {
		stdin, err = h.init().open(unix.O_RDONLY) // it ends with the container, even if nobody is left to kill it
		return []string{
			program, "--configure", "--mtu=65520", "--disable-host-loopback", "--enable-sandbox", "--enable-seccomp",
			"--exit-fd=0", "--netns-type=path", namespace, "eth0",
		}, stdin, err
	}
	stdin, err = os.Open(namespace) // pasta first drops the capability that this takes
	return []string{
		program, "--foreground", "--quiet", "--runas", "0", "--config-net", "--ns-ifname", "eth0", "--ipv4-only",
		"--address", ownAddress, "--netmask", "24", "--gateway", gateway, "--dns-forward", resolver, "--no-map-gw",
		"--tcp-ports", "none", "--udp-ports", "none", "--tcp-ns", "none", "--udp-ns", "none",
		"--netns-only", "--no-netns-quit", "--netns", "/proc/self/fd/0",
	}, stdin, err
}
