package docker

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/engine"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/system"

	"github.com/sandq/sandq/internal/engine/docker/images"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
)

// blueprint describes the container in which steps run. It also returns the workspace's subfolder, or
// "" if there is no workspace.
func (h *handle) blueprint(outer *bridge) (b *blueprint, folder string, err error) {
	t := h.topology
	b = jobBlueprint(&t.spec, h.Request, &h.handover.Image, &t.engine.System)
	if h.machine != nil {
		t.unlock(b, h.Request, h.machine)
	}
	if !h.Request.Compiler {
		folder, err = t.addJobSettings(b, h.Request, h.private, outer)
	}
	return b, folder, err
}

// jobBlueprint is the minimal container for running steps. A compiler gets only this; see
// addJobSettings for the rest.
func jobBlueprint(s *engine.Spec, r engine.Request, image *images.Image, info *system.Info) *blueprint {
	b := lockdown(image, engine.Nobody, r.Budget, info)
	b.scratch(cmp.Or(s.HomeBytes, r.Budget.Scratch), engine.Account{}, path.Dir(supervisor.HomeFolder))
	b.host.ShmSize = int64(cmp.Or(s.ShmBytes, r.Budget.Scratch))
	b.config.Hostname = supervisor.Hostname
	b.host.ExtraHosts = []string{supervisor.Hostname + ":127.0.0.1"}
	// A port in TIME_WAIT would fail the next job's bind.
	b.host.Sysctls = map[string]string{"net.ipv4.tcp_max_tw_buckets": "0"}
	b.config.Env = s.JobEnv(r, info.NCPU, nil, image.Path)
	return b
}

// addJobSettings adds what a job's container has and a compiler's lacks: host variables, networks,
// proxy, workspace and the operator's exceptions. It returns the workspace's subfolder, or "" if
// there is no workspace.
func (t *topology) addJobSettings(b *blueprint, r engine.Request, private, outer *bridge) (folder string, err error) {
	b.config.Env = append(b.config.Env, t.hostVariables...)
	switch {
	case outer != nil:
		b.join(outer, outer.fixedAt(jobHost))
	case private != nil:
		b.join(private, private.fixedAt(jobHost))
	}
	b.nameServices(t.spec.Services, private)
	spec := t.spec
	spec.Network = spec.NetworkOf(r)
	if spec.Network.Policy == jobs.NetworkAllowlist {
		t.useProxy(b, r, private)
	}
	if t.workspace != nil {
		folder = t.workspace.subfolder(r, t.id)
		if t.workspace.PerScope && r.ScopeKey == "" {
			t.ownFolder = folder
		}
		b.config.User = t.workspace.user.String()
		if err := t.mountWorkspace(b, folder); err != nil {
			return "", within("workspace", err)
		}
	}
	b.config.Env = append(b.config.Env, r.Variables()...)
	return folder, relax(&spec, b)
}

// writableMounts are what a scrub must empty.
func writableMounts(b *blueprint) []string {
	mounts := slices.DeleteFunc(slices.Sorted(maps.Keys(b.host.Tmpfs)), func(mount string) bool {
		return !strings.Contains(b.host.Tmpfs[mount], "mode=1777")
	})
	if b.host.IpcMode == container.IPCModePrivate { // with any other IPC mode they are not ours to empty
		mounts = append(mounts, "/dev/shm", "/dev/mqueue")
	}
	return mounts
}
