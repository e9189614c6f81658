package docker

// A container's labels cannot change, so its present owner is in its name. A worker that resumes it
// renames it first. Every call that could harm it then goes by the name that the caller last saw to
// be its own, so the engine itself refuses a former owner, however long that was frozen in between.

import (
	"context"
	"strconv"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/sandq/sandq/internal/engine"
)

const ownerSuffix = ".owner-"

// ownedName is a container's name, in parts.
type ownedName struct {
	base  string
	owner int64
	// protected is set if the name has the suffix.
	protected bool
}

func parseName(name string) ownedName {
	base, number, protected := strings.Cut(strings.TrimPrefix(name, "/"), ownerSuffix)
	owner, _ := strconv.ParseInt(number, 10, 64)
	return ownedName{base, owner, protected}
}

func (n ownedName) String() string {
	if !n.protected {
		return n.base
	}
	return n.base + ownerSuffix + strconv.FormatInt(n.owner, 10)
}

// resumable reports whether another worker may resume, or have resumed, a container.
func resumable(name string, labels map[string]string) bool {
	return parseName(name).protected || labels[labelOldHandover] != ""
}

// underOwnName calls act with the container's present name, unless it has gone or has a later owner.
func (h *handle) underOwnName(ctx context.Context, act func(name string) error) error {
	found, err := h.inspectOwn(ctx)
	if err != nil {
		return err
	}
	return act(found.Name)
}

// inspectOwn fails as underOwnName does. The name that it gives has no slash.
func (h *handle) inspectOwn(ctx context.Context) (container.InspectResponse, error) {
	e := h.topology.engine
	found, err := e.ContainerInspect(ctx, h.id)
	switch {
	case errdefs.IsNotFound(err) || (err == nil && !found.State.Running):
		return found, engine.ErrGone
	case err != nil:
		return found, e.Failed("inspecting a container", err)
	case parseName(found.Name).owner > h.owner:
		return found, engine.ErrFencedOff
	}
	found.Name = strings.TrimPrefix(found.Name, "/")
	return found, nil
}

func (h *handle) rename(ctx context.Context, change func(*ownedName)) error {
	h.renaming.Lock()
	defer h.renaming.Unlock()
	return h.underOwnName(ctx, func(old string) error {
		name := parseName(old)
		change(&name)
		if name.String() == old {
			return nil
		}
		record(h.topology, &h.topology.containers, h.id) // it was recorded by its first name
		ctx, cancel := uninterrupted(ctx)
		defer cancel()
		e := h.topology.engine
		return e.Failed("renaming a container", e.ContainerRename(ctx, old, name.String()))
	})
}

// Protect implements [engine.Reattacher]. Each call checks that this process is still the owner.
func (h *handle) Protect(ctx context.Context) error {
	h.protected.Store(true)
	return h.rename(ctx, func(name *ownedName) { name.owner, name.protected = h.owner, true })
}

// NameAfter implements [engine.Namer].
func (h *handle) NameAfter(ctx context.Context, session string) error {
	return h.rename(ctx, func(name *ownedName) { name.base = engine.SessionName(session, h.topology.id) })
}
