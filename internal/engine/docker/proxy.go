package docker

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/network"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

const (
	proxyPort = 3128
	// trustBundle is on a tmpfs that only root can write, so jobs cannot change it and a scrub need
	// not restore it.
	trustBundle = "/etc/sandq/ca.pem"
)

// proxyBudget allows a thread for each connection that the proxy accepts.
var proxyBudget = limits.Budget{CPU: 1, Memory: 128 * limits.MiB, PIDs: egress.MaxConnections + 8, Scratch: limits.MiB}

// imageRoots are the usual paths of an image's CA bundle, which is still needed for hosts that the
// proxy tunnels without intercepting.
var imageRoots = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"}

func (b *bridge) proxyAddress() netip.AddrPort {
	return netip.AddrPortFrom(b.address(proxyHost), proxyPort)
}

// useProxy points a job container's tools at the proxy.
func (t *topology) useProxy(b *blueprint, private *bridge) {
	direct := []string{supervisor.Hostname, private.subnet.String()}
	for i := range t.spec.Services {
		direct = append(direct, serviceNames(&t.spec.Services[i])...)
	}
	b.config.Env = append(b.config.Env, t.egress.Env(private.proxyAddress(), direct, trustBundle)...)
	if t.egress.Trust() != "" {
		b.host.Tmpfs[path.Dir(trustBundle)] = "rw,size=8m,mode=755"
	}
}

func (t *topology) installTrust(ctx context.Context, id string) error {
	if t.egress.Trust() == "" {
		return nil
	}
	install := tool(id, append([]string{"extend", trustBundle}, imageRoots...)...)
	install.User, install.Stdin = "0", strings.NewReader(t.egress.Trust())
	if _, err := t.engine.Execute(ctx, install, daemon.MaxStderr); err != nil {
		return fmt.Errorf("installing the proxy's certificate: %w", err)
	}
	return nil
}

// startProxy starts the egress proxy, the only container that is on both the private bridge and the
// engine's default one.
func (h *handle) startProxy(ctx context.Context, part string) error {
	t, private := h.topology, h.private
	image, err := t.images.Get(ctx, t.spec.Image)
	if err != nil {
		return err
	}
	b := lockdown(image, engine.Nobody, proxyBudget, &t.engine.System)
	b.runAttached(egress.Command())
	b.host.NetworkMode = network.NetworkBridge
	b.host.Sysctls = map[string]string{"net.ipv4.ip_forward": "0"} // it must never act as a router
	id, err := t.create(ctx, roleProxy, part, b)
	if err != nil {
		return err
	}
	if err := t.connect(ctx, id, private, private.fixedAt(proxyHost)); err != nil {
		return err
	}
	attached, err := t.startAttached(ctx, id)
	if lacksPython(err) {
		return errors.New("its image has no python3: set proxy.image to one that has, such as python:3.13-slim")
	} else if err != nil {
		return err
	}
	proxy, err := t.egress.Start(ctx, attached, attached.Abort, private.proxyAddress(), private.address(jobHost))
	if err == nil {
		h.proxy.Store(proxy)
	}
	return attached.Explain(err)
}

// lacksPython recognizes the "python3 not found" errors of runc, crun and gVisor.
func lacksPython(err error) bool {
	return err != nil && slices.ContainsFunc([]string{
		`"python3": executable file not found`, "executable file `python3` not found",
		`error finding executable "python3"`,
	}, func(words string) bool { return strings.Contains(err.Error(), words) })
}
