package copies

import (
	"context"
	"errors"
	"time"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/sandbox"
)

// A deletion reaches only the engines that have a worker and a whole copy at that moment. So Redis remembers it,
// and a worker removes any other copy when it comes across that.

const purgeInterval = time.Minute

// current describes the engine's own copy of a snapshot, unless that was deleted.
func (h *Holder) current(ctx context.Context, on *sandbox.Sandbox, tenant, id string) (sandbox.Manifest, error) {
	manifest, err := on.Manifest(ctx, tenant, id)
	if err != nil {
		return manifest, err
	}
	kept, err := h.purge(ctx, on, manifest)
	if err == nil && len(kept) == 0 {
		err = sandbox.ErrNoSnapshot
	}
	return manifest, err
}

// purge removes those of an engine's snapshots that were deleted, and returns the others.
func (h *Holder) purge(
	ctx context.Context, on *sandbox.Sandbox, manifests ...sandbox.Manifest,
) (kept []sandbox.Manifest, _ error) {
	versions := make([]fleet.Ref, len(manifests))
	for i := range manifests {
		versions[i] = version(manifests[i].Tenant, &manifests[i].Snapshot)
	}
	deleted, err := h.store.Deleted(ctx, versions...)
	if err != nil {
		return nil, err
	}
	for i, manifest := range manifests {
		if !deleted[i] {
			kept = append(kept, manifest)
			continue
		}
		err := on.DeleteSnapshot(ctx, manifest.Tenant, manifest.Snapshot.ID)
		if err != nil && !errors.Is(err, sandbox.ErrNoSnapshot) {
			return nil, err
		}
	}
	return kept, nil
}

// Manifests lists a sandbox's snapshots on its engine, of every tenant and kind.
func (h *Holder) Manifests(ctx context.Context, on *sandbox.Sandbox) ([]sandbox.Manifest, error) {
	manifests, err := on.Manifests(ctx)
	if err != nil {
		return nil, err
	}
	return h.purge(ctx, on, manifests...)
}

// KeepPurging frees the disk space of copies that were deleted elsewhere, until the context ends.
func (h *Holder) KeepPurging(ctx context.Context) {
	for more := true; more; more = fleet.Sleep(ctx, purgeInterval) {
		for _, s := range h.sandboxes {
			_, _ = h.Manifests(ctx, s) // it is tried again next time
		}
	}
}

func (h *Holder) withoutDeleted(
	ctx context.Context, tenant string, listed []sandbox.Snapshot,
) (kept []sandbox.Snapshot, _ error) {
	versions := make([]fleet.Ref, len(listed))
	for i := range listed {
		versions[i] = version(tenant, &listed[i])
	}
	deleted, err := h.store.Deleted(ctx, versions...)
	for i := range deleted {
		if !deleted[i] {
			kept = append(kept, listed[i])
		}
	}
	return kept, err
}

// delete fails with [fleet.ErrNotFound] if the worker has no copy, or if another has reported the deletion.
func (h *Holder) delete(ctx context.Context, ref methods.SnapshotRef, pool fleet.Table) error {
	for _, s := range h.sandboxes {
		manifest, err := s.Manifest(ctx, ref.Tenant, ref.ID)
		absent := errors.Is(err, sandbox.ErrNoSnapshot) || errors.Is(err, engine.ErrUnsupported)
		if absent || (err == nil && manifest.Kind == sandbox.KindSession) {
			continue
		} else if err != nil {
			return err
		}
		news, err := h.store.NoteDeletion(ctx, version(ref.Tenant, &manifest.Snapshot), manifest.Snapshot.Expires)
		if err == nil {
			_, err = h.purge(ctx, s, manifest)
		}
		if err == nil && !news {
			return fleet.ErrNotFound
		}
		return err
	}
	_, err := methods.DeleteSnapshot.Call(ctx, pool, ref) // it may be one that is being taken
	return err
}
