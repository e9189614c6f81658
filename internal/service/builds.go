package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/turns"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
)

const (
	// buildAttempts bounds the tries after faults of ours. Each goes on from the steps that are cached.
	buildAttempts = 4
	buildPause    = time.Second
	// maxBuilds bounds one tenant's builds in this process, and so the disk that their contexts take. More wait.
	maxBuilds = 32
	maxTag    = 128
)

// Builds is the part of a [Service] that makes images. A built image is its tenant's alone.
type Builds interface {
	// BuildImage builds in a machine's sandbox. An error that the Dockerfile or its context caused is a [*build.Error].
	BuildImage(ctx context.Context, caller Caller, request BuildRequest) (build.Image, error)
	// DescribeImage takes any image that a job may name, and pulls it if need be. An empty name is the sandbox's own.
	DescribeImage(ctx context.Context, caller Caller, sandbox, image string) (imageinfo.Description, error)
	// Untag deletes a template and, if it is a tag, its image.
	Untag(ctx context.Context, caller Caller, template fleet.Template) error
}

// BuildRequest says what to build.
type BuildRequest struct {
	Sandbox string
	// Tag, if set, names the image for the tenant's jobs, and keeps it until it is replaced or deleted.
	Tag string
	// Budget is that of each step. It is also kept with a tag, as Start is, for E2B's sandboxes.
	Budget limits.Budget
	Start  fleet.StartCommand
	// Archive, if set, is a tar that takes the place of Context. It is read before anything is logged.
	Context *build.Context
	Archive io.Reader
	build.Options
}

// BuildImage implements [Builds].
func (q *Queue) BuildImage(ctx context.Context, caller Caller, request BuildRequest) (build.Image, error) {
	return newBuildHost(q, q.router, caller, request.Sandbox).build(ctx, &request)
}

// BuildImage implements [Builds].
func (e *Embedded) BuildImage(ctx context.Context, caller Caller, request BuildRequest) (build.Image, error) {
	return newBuildHost(e, e.router, caller, request.Sandbox).build(ctx, &request)
}

// DescribeImage implements [Builds].
func (q *Queue) DescribeImage(ctx context.Context, caller Caller, sandbox, image string) (imageinfo.Description, error) {
	found, err := newBuildHost(q, q.router, caller, sandbox).describe(ctx, image)
	return found.Description, err
}

// DescribeImage implements [Builds].
func (e *Embedded) DescribeImage(
	ctx context.Context, caller Caller, sandbox, image string,
) (imageinfo.Description, error) {
	found, err := newBuildHost(e, e.router, caller, sandbox).describe(ctx, image)
	return found.Description, err
}

// Untag implements [Builds].
func (q *Queue) Untag(ctx context.Context, caller Caller, template fleet.Template) error {
	return newBuildHost(q, q.router, caller, template.Sandbox).untag(ctx, &template)
}

// Untag implements [Builds].
func (e *Embedded) Untag(ctx context.Context, caller Caller, template fleet.Template) error {
	return newBuildHost(e, e.router, caller, template.Sandbox).untag(ctx, &template)
}

// Tags lists the caller's built images that have a name, by that name.
func Tags(ctx context.Context, s TemplateStore, caller Caller) ([]fleet.Template, error) {
	all, err := s.Templates(ctx, caller)
	all = slices.DeleteFunc(all, func(template fleet.Template) bool { return !template.Built() })
	slices.SortFunc(all, func(a, b fleet.Template) int { return cmp.Compare(a.Name, b.Name) })
	return all, err
}

// ErrNoTag is a [fleet.ErrNotFound].
var ErrNoTag = fmt.Errorf("tag: %w; no built image has that name", fleet.ErrNotFound)

// FindTag finds one of [Tags].
func FindTag(ctx context.Context, s TemplateStore, caller Caller, name string) (fleet.Template, error) {
	tag, err := s.Template(ctx, caller, fleet.TagName(name))
	if err == nil && !tag.Built() {
		err = ErrNoTag
	}
	return tag, missing(err, ErrNoTag)
}

func (h *buildHost) build(ctx context.Context, request *BuildRequest) (image build.Image, err error) {
	h.budget, request.Tag = request.Budget, fleet.TagName(request.Tag)
	audit.Note(ctx, "sandbox", h.sandbox)
	audit.Note(ctx, "tag", request.Tag)
	defer func(ctx context.Context) { audit.Note(ctx, "image", image.Name) }(ctx)
	ctx = audit.Without(ctx) // its steps' sessions and jobs are ours
	if err := h.check(ctx, request.Tag); err != nil {
		return image, err
	}
	leave, err := h.awaitTurn(ctx)
	if err != nil {
		return image, err
	}
	defer leave()
	if request.Archive != nil {
		if request.Context, err = build.ReadArchive(ctx, request.Archive); err != nil {
			return image, err
		}
		defer request.Context.Close()
	}
	log := relayLog(request.Log)
	defer log.close()
	h.log, request.Log = log.add, log.add
	defer func() { h.dropNameless(ctx, request.Tag, image.Name, err) }()

	for attempt := 1; ; attempt++ {
		image, err = build.Run(ctx, h, request.Context, request.Options, request.Tag)
		if err == nil {
			err = h.tag(ctx, request, image.Name)
		}
		if err == nil {
			return image, nil
		}
		if ctx.Err() != nil {
			return image, context.Cause(ctx)
		}
		refused := errors.Is(err, fleet.ErrTooManyTemplates) || errors.Is(err, fleet.ErrQuota)
		if errors.As(err, new(*build.Error)) || refused || attempt == buildAttempts {
			return image, err
		}
		log.add("trying again, after a fault that is not the Dockerfile's\n")
		fleet.Sleep(ctx, time.Duration(attempt*attempt)*buildPause)
	}
}

// check refuses a build that could never run.
func (h *buildHost) check(ctx context.Context, tag string) error {
	visible := !strings.ContainsFunc(tag, func(r rune) bool { return r <= ' ' || r > '~' })
	if len(tag) > maxTag || !visible || imageinfo.SnapshotOf(tag) != "" {
		reason := fmt.Sprintf("must be up to %d visible ASCII characters, and not a built image's own name", maxTag)
		return &jobs.FieldError{Field: "tag", Reason: reason}
	}
	policy, err := h.service.Policy(ctx, h.sandbox)
	if err != nil {
		return err
	}
	if _, err := h.router.sandboxWorkers(ctx, h.sandbox); err != nil {
		return err
	}
	if policy.Profile != jobs.ProfileMachine {
		reason := fmt.Sprintf("a build needs a sandbox with profile: machine, which %q is not", h.sandbox)
		return &jobs.FieldError{Field: "sandbox", Reason: reason}
	}
	h.revision = policy.VerdictRevision
	trial := h.newSession()
	trial.Command, trial.Budget = []string{"true"}, h.budget
	_, err = policy.Resolve(trial)
	return err
}

// localBuilds counts each tenant's builds in this process.
var localBuilds turns.Counts

// awaitTurn waits until the tenant has fewer builds than it may: in this process, and then in all. Each of its
// max_builds is a lock, which a builder that dies lets go of.
func (h *buildHost) awaitTurn(ctx context.Context) (func(), error) {
	limit := h.caller.Quota.MaxBuilds
	leave, err := localBuilds.Enter(ctx, h.caller.Tenant, min(cmp.Or(limit, maxBuilds), maxBuilds))
	if err != nil || limit == 0 {
		return leave, err
	}
	for {
		for place := range limit {
			unlock, err := h.service.TryLock(ctx, h.caller, fmt.Sprint("build ", place))
			if err != nil {
				leave()
				return nil, err
			}
			if unlock != nil {
				return func() { unlock(); leave() }, nil
			}
		}
		if !fleet.Sleep(ctx, buildPause) {
			leave()
			return nil, context.Cause(ctx)
		}
	}
}

// tag names an image, and deletes the one that had the name.
func (h *buildHost) tag(ctx context.Context, request *BuildRequest, image string) error {
	if request.Tag == "" {
		return nil
	}
	unlock, err := h.lock(ctx, "tag "+request.Tag, func() {})
	if err != nil {
		return err
	}
	defer unlock()
	// Another build may have taken the tag from this very image, and so deleted it.
	if _, err := h.describe(ctx, image); err != nil {
		return err
	}
	former, err := h.service.Template(ctx, h.caller, request.Tag)
	if err != nil && !errors.Is(err, fleet.ErrNotFound) {
		return err
	}
	template := fleet.Template{
		Name: request.Tag, Sandbox: h.sandbox, Image: image, Budget: h.budget, Start: request.Start, Created: time.Now(),
	}
	if former.Image != image {
		undo := func(ctx context.Context) error { return h.deleteImage(ctx, &template) }
		quota := snapshotQuota{
			router: h.router, locks: h.service, caller: h.caller, replaced: imageinfo.SnapshotOf(former.Image),
		}
		if err := quota.admit(ctx, imageinfo.SnapshotOf(image), undo); err != nil {
			return err
		}
	}
	if err := h.service.SaveTemplate(ctx, h.caller, template); err != nil {
		return err
	}
	if former.Image != image {
		if err := h.deleteImage(ctx, &former); err != nil {
			h.log("the image that had this tag could not be deleted\n")
		}
	}
	return nil
}

// dropNameless deletes the lasting images that a build saved and that did not get its tag, since nothing else would.
func (h *buildHost) dropNameless(ctx context.Context, tag, result string, failure error) {
	nameless := slices.DeleteFunc(h.lasting, func(image string) bool { return failure == nil && image == result })
	if len(nameless) == 0 {
		return
	}
	ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), patience(h.caller))
	defer stop()
	unlock, err := h.lock(ctx, "tag "+tag, func() {})
	if err != nil {
		return
	}
	defer unlock()
	current, err := h.service.Template(ctx, h.caller, tag)
	if err != nil && !errors.Is(err, fleet.ErrNotFound) {
		return
	}
	for _, image := range nameless {
		if image != current.Image { // a build that shared the step may have tagged it
			_ = h.deleteImage(ctx, &fleet.Template{Sandbox: h.sandbox, Image: image}) // the build's own error matters more
		}
	}
}

func (h *buildHost) untag(ctx context.Context, template *fleet.Template) error {
	if err := h.deleteImage(ctx, template); err != nil {
		return err
	}
	return h.service.DeleteTemplate(ctx, h.caller, template.Name)
}

// deleteImage asks every worker, since any of them may have fetched a copy.
func (h *buildHost) deleteImage(ctx context.Context, template *fleet.Template) error {
	if !template.Built() {
		return nil
	}
	served, err := h.service.Capacities(ctx)
	for _, sandbox := range slices.AppendSeq([]string{template.Sandbox}, maps.Keys(served)) {
		workers, _ := h.router.sandboxWorkers(ctx, sandbox) // it may have lost its last one
		for _, worker := range workers {
			ref := pool.ImageRef{Tenant: h.caller.Tenant, Sandbox: sandbox, Image: template.Image}
			_, failure := methods.DeleteImage.Call(ctx, worker, ref)
			if !errors.Is(failure, fleet.ErrNotFound) && !errors.As(failure, new(*jobs.FieldError)) {
				err = cmp.Or(err, failure)
			}
		}
	}
	return err
}
