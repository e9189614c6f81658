package docker

import (
	"strconv"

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
	b = jobBlueprint(&t.spec, h.Request, &h.handover.Image, t.workspace.JobsUser(), &t.engine.System)
	if h.machine != nil {
		b.config.Env = t.spec.JobEnv(h.Request, t.engine.System.NCPU, h.machine.env, "")
	}
	if h.machine != nil && t.mayHaveQuota() {
		b.host.StorageOpt = map[string]string{"size": strconv.FormatInt(int64(h.Request.Budget.Disk), 10)}
	}
	if !h.Request.Compiler {
		folder, err = t.addJobSettings(b, h.Request, h.private, outer)
	}
	if h.machine != nil {
		t.allowSetUID(b)
	}
	return b, folder, err
}

// jobBlueprint is the minimal container for running steps. A compiler gets only this; see
// addJobSettings for the rest.
func jobBlueprint(
	s *engine.Spec, r engine.Request, image *images.Image, user engine.Account, info *system.Info,
) *blueprint {
	b := newBlueprint(s.JobLockdown(r, image.Volumes, user), image, info)
	b.host.ExtraHosts = []string{supervisor.Hostname + ":127.0.0.1"}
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
	folder, err = t.mountWorkspace(b, r)
	if err != nil {
		return "", err
	}
	b.config.Env = append(b.config.Env, r.Variables()...)
	return folder, relax(&spec, b)
}

// writableMounts are what a scrub must empty.
func writableMounts(b *blueprint) []string {
	mounts := engine.WritableScratch(b.host.Tmpfs)
	if b.host.IpcMode == container.IPCModePrivate { // with any other IPC mode they are not ours to empty
		mounts = append(mounts, "/dev/shm", "/dev/mqueue")
	}
	return mounts
}
