package docker

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/docker/daemon"
)

// trustFolder is a tmpfs that only root can write, so jobs cannot change it and a scrub need not restore it.
var trustFolder = path.Dir(engine.TrustBundle)

// useProxy points a job container's tools at the proxy. It has a trustFolder even if it needs none yet:
// the worker that resumes it may have credentials.
func (t *topology) useProxy(b *blueprint, r engine.Request, private *bridge) {
	var direct []string
	if private != nil {
		direct = append(direct, private.subnet.String())
	}
	b.config.Env = append(b.config.Env, t.spec.ProxyEnv(r, t.egress, direct...)...)
	b.host.Tmpfs[trustFolder] = "rw,size=8m,mode=755"
}

// installTrust writes the trust bundle, if the container, which has the given tmpfs mounts, needs one.
func (h *handle) installTrust(ctx context.Context, name string, tmpfs map[string]string) error {
	t := h.topology
	if _, mounted := tmpfs[trustFolder]; !mounted || !t.egress.NeedsTrust() {
		return nil
	}
	install := tool(name, append([]string{"extend", engine.TrustBundle}, engine.ImageRoots...)...)
	install.User, install.Stdin = "0", strings.NewReader(t.egress.Trust(h.Secret))
	if _, err := t.engine.Execute(ctx, install, daemon.MaxStderr); err != nil {
		return fmt.Errorf("installing the proxy's certificate: %w", err)
	}
	return nil
}
