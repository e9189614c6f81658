package pool

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// ImageRef names an image as a tenant's job in a sandbox would. An empty Image is the sandbox's own.
type ImageRef struct {
	Tenant  string `json:"tenant"`
	Sandbox string `json:"sandbox"`
	Image   string `json:"image"`
	// Fetch gets a built image from another engine, if this one lacks it.
	Fetch bool `json:"fetch,omitzero"`
}

// Keeping says how to keep a built image.
type Keeping struct {
	Config imageinfo.Config `json:"config"`
	// Lasting keeps it until it is deleted, and not just for [BuildCacheLifetime].
	Lasting bool `json:"lasting"`
}

const (
	// BuildCacheLifetime is how long a built image is kept, unless it is lasting or its room is needed.
	BuildCacheLifetime = 7 * 24 * time.Hour
	// buildCacheGrace is how long a new one keeps its room, for the build or the jobs that it was made for.
	buildCacheGrace = 15 * time.Minute
	cacheNote       = "cache"
)

func (k *Keeping) saving(tenant string) sandbox.Saving {
	how := sandbox.Saving{
		Kind: sandbox.KindImage, Tenant: tenant, Config: &k.Config, Lifetime: BuildCacheLifetime, Note: cacheNote,
	}
	if k.Lasting {
		how.Lifetime, how.Note = 100*365*24*time.Hour, ""
	}
	return how
}

// DescribeImage pulls an allowed image if need be. A built image that the engine does not hold or fetch is
// [sandbox.ErrNoSnapshot].
func (p *Pool) DescribeImage(ctx context.Context, ref ImageRef) (description imageinfo.Description, _ error) {
	err := p.withImage(ctx, ref, func(ctx context.Context, s *openSandbox, request sandbox.Request) (err error) {
		description, err = s.ImageConfig(ctx, request)
		if request.Snapshot != "" {
			description.ID = ref.Image
		}
		return err
	})
	return description, err
}

// CopyImage makes a built image of another image's files, and returns its name.
func (p *Pool) CopyImage(ctx context.Context, ref ImageRef, how Keeping) (name string, _ error) {
	err := p.withImage(ctx, ref, func(ctx context.Context, s *openSandbox, request sandbox.Request) error {
		saved, err := s.withRoom(ctx, func() (sandbox.Snapshot, error) {
			return s.CopySnapshot(ctx, request, how.saving(ref.Tenant))
		})
		name = imageinfo.Built(saved.ID)
		return err
	})
	return name, err
}

// DeleteImage deletes a built image, or fails with [sandbox.ErrNoSnapshot].
func (p *Pool) DeleteImage(ctx context.Context, ref ImageRef) error {
	if imageinfo.SnapshotOf(ref.Image) == "" {
		return sandbox.ErrNoSnapshot
	}
	return p.withImage(ctx, ref, func(ctx context.Context, s *openSandbox, request sandbox.Request) error {
		return s.DeleteSnapshot(ctx, ref.Tenant, request.Snapshot)
	})
}

// withImage calls use while the engine has an image that the sandbox allows.
func (p *Pool) withImage(
	ctx context.Context, ref ImageRef, use func(context.Context, *openSandbox, sandbox.Request) error,
) error {
	s, err := p.open(ctx, ref.Sandbox)
	if err != nil {
		return err
	}
	ctx, leave, err := p.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	request := sandbox.Request{Tenant: ref.Tenant, Snapshot: imageinfo.SnapshotOf(ref.Image)}
	if request.Snapshot != "" && ref.Fetch {
		if err := p.Fetch(ctx, ref.Sandbox, ref.Tenant, request.Snapshot); err != nil {
			return err
		}
	}
	switch {
	case request.Snapshot != "":
		if err := s.checkBuilt(ctx, ref.Tenant, request.Snapshot); err != nil {
			return err
		}
	case ref.Image == "" || s.isOwnImage(ref.Image):
	case !s.policy.AllowsImage(ref.Image):
		return refuse("image", "%.256q matches none of the allowed_images of sandbox %q", ref.Image, ref.Sandbox)
	default:
		release, err := s.UseImage(ctx, ref.Image, func() func() { return func() {} })
		if err != nil && ctx.Err() == nil && s.Ping(ctx) == nil { // so the engine is not to blame
			return refuse("image", "%v", err)
		} else if err != nil {
			return err
		}
		defer release()
		request.Image = ref.Image
	}
	return use(ctx, s, request)
}

func (s *openSandbox) isOwnImage(name string) bool {
	return name != "" && imageinfo.Canonical(name) == imageinfo.Canonical(s.definition.Image)
}

// checkBuilt keeps a build from being a way round allowed_images: another sandbox's built image must lie on an
// image that this one allows.
func (s *openSandbox) checkBuilt(ctx context.Context, tenant, id string) error {
	built, err := s.Manifest(ctx, tenant, id)
	base := built.Base.Name
	switch {
	case err != nil:
		return err
	case built.Kind != sandbox.KindImage:
		return sandbox.ErrNoSnapshot
	case built.Snapshot.Sandbox == s.definition.Name, s.isOwnImage(base),
		slices.ContainsFunc(imageinfo.Spellings(imageinfo.Canonical(base)), s.policy.AllowsImage):
		return nil
	}
	return refuse("image", "was built on %q, which sandbox %q does not allow", base, s.definition.Name)
}

// SaveImage makes a built image of a session's files, after its running job, and returns its name.
func (p *Pool) SaveImage(ctx context.Context, key string, how Keeping) (string, error) {
	s, record := p.sessions.find(key)
	if record.State != sessions.Running {
		return "", ErrNoSession
	}
	ctx, leave, err := p.enter(ctx)
	if err != nil {
		return "", err
	}
	defer leave()
	var saved sandbox.Snapshot
	err = s.holding(ctx, func(ctx context.Context, s *session, _ bool) (err error) {
		saved, err = s.sandbox.withRoom(ctx, func() (sandbox.Snapshot, error) {
			return s.container.Save(ctx, how.saving(record.Tenant))
		})
		return err
	})
	if errors.Is(err, warmpool.ErrGone) {
		return "", ErrNoSession
	}
	return imageinfo.Built(saved.ID), err
}

// withRoom calls save again for as long as it meets the disk limit, and cached images can go. The older half goes
// each time, since a try is costly and a layer stays until all the steps upon it have gone.
func (s *openSandbox) withRoom(ctx context.Context, save func() (sandbox.Snapshot, error)) (sandbox.Snapshot, error) {
	for {
		saved, full := save()
		if !errors.Is(full, sandbox.ErrDiskFull) {
			return saved, full
		}
		cached, err := s.Manifests(ctx)
		cached = slices.DeleteFunc(cached, func(m sandbox.Manifest) bool {
			isNew := time.Until(m.Snapshot.Expires) > BuildCacheLifetime-buildCacheGrace
			return m.Kind != sandbox.KindImage || m.Note != cacheNote || isNew
		})
		if err != nil || len(cached) == 0 {
			return saved, full
		}
		slices.SortFunc(cached, func(a, b sandbox.Manifest) int {
			return a.Snapshot.Created.Compare(b.Snapshot.Created)
		})
		for _, oldest := range cached[:(len(cached)+1)/2] {
			err := s.DeleteSnapshot(ctx, oldest.Tenant, oldest.Snapshot.ID)
			if err != nil && !errors.Is(err, sandbox.ErrNoSnapshot) {
				return saved, errors.Join(full, err)
			}
		}
	}
}

// bareRequest is for a compiler's or a checker's container, of the job's image.
func (r *run) bareRequest(budget limits.Budget) sandbox.Request {
	request := sandbox.Request{Budget: budget, Image: r.job.Image, Compiler: true}
	if imageinfo.SnapshotOf(r.job.Image) != "" {
		request.Tenant = r.job.Tenant
	}
	return request
}

// useImage gets the job's image, and keeps it until release. A built one has been fetched already.
func (r *run) useImage(ctx context.Context, waiting func() func()) (release func(), err error) {
	id := imageinfo.SnapshotOf(r.job.Image)
	if id == "" {
		return r.sandbox.UseImage(ctx, r.job.Image, waiting)
	}
	if s, _ := r.sandbox.pool.sessions.find(r.scopeKey); s != nil { // it keeps its files, even if the image is deleted
		return nil, nil
	}
	err = r.sandbox.checkBuilt(ctx, r.job.Tenant, id)
	if errors.Is(err, sandbox.ErrNoSnapshot) {
		err = refuse("image",
			"there is no such built image: it has expired or was deleted, or no worker runs on its engine")
	}
	return nil, err
}
