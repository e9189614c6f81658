package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
)

const (
	// stepLifetime leaves whoever finds a step in the cache a day in which to use its image.
	stepLifetime = pool.BuildCacheLifetime - 24*time.Hour
	// failureLifetime is how long a failed step is remembered, for those who were waiting for it.
	failureLifetime = 10 * time.Minute
	lockInterval    = 100 * time.Millisecond
	stepFormat      = 1
)

// errNoImage is also a [fleet.ErrNotFound].
var errNoImage = fmt.Errorf("built image: %w; it has expired or was deleted, or no worker runs on its engine",
	fleet.ErrNotFound)

// buildHost is a [build.Host] for one build. Its machines are leased sessions, its commands are their jobs, and its
// cache is notes that name built images.
type buildHost struct {
	service Service
	router  router
	caller  Caller
	sandbox string
	budget  limits.Budget
	log     func(string)
	// revision is that of the sandbox's settings.
	revision string
	// lasting are the images that the build has saved for its tag.
	lasting []string
}

func newBuildHost(s Service, r router, caller Caller, sandbox string) *buildHost {
	return &buildHost{service: s, router: r, caller: caller, sandbox: cmp.Or(sandbox, jobs.DefaultSandbox)}
}

// askAbout calls ask with the sandbox's workers in turn, until one has the image. If none has, they are asked to fetch
// it: it may be another sandbox's, on an engine that does not serve this one.
func (h *buildHost) askAbout(ctx context.Context, image string, ask func(fleet.Callee, pool.ImageRef) error) error {
	workers, err := h.router.sandboxWorkers(ctx, h.sandbox)
	if err != nil {
		return fmt.Errorf("%w: %v", fleet.ErrNoWorker, err) //nolint:errorlint // it is no fault of the request's
	}
	// One worker's engine pulls an image for all who ask, and the others do only if they are given its jobs.
	ids := slices.Sorted(maps.Keys(workers))
	first := int(crc32.ChecksumIEEE([]byte(image)) % uint32(len(ids)))
	outcome := errNoImage
	for _, fetch := range []bool{false, true} {
		ref := pool.ImageRef{Tenant: h.caller.Tenant, Sandbox: h.sandbox, Image: image, Fetch: fetch}
		for _, id := range slices.Concat(ids[first:], ids[:first]) {
			switch err := ask(workers[id], ref); {
			case errors.Is(err, fleet.ErrNoWorker), errors.Is(err, fleet.ErrLost):
				if imageinfo.SnapshotOf(image) == "" {
					outcome = err
				}
			case !errors.Is(err, fleet.ErrNotFound):
				return err
			case fetch: // it has asked every engine
				return outcome
			}
		}
	}
	return outcome
}

// describe takes a tag too.
func (h *buildHost) describe(ctx context.Context, name string) (image build.Image, err error) {
	if image.Name, err = tagged(ctx, h.service, h.caller, name); err != nil {
		return image, err
	}
	err = h.askAbout(ctx, image.Name, func(worker fleet.Callee, ref pool.ImageRef) (err error) {
		image.Description, err = methods.DescribeImage.Call(ctx, worker, ref)
		return err
	})
	return image, err
}

// Find implements [build.Host].
func (h *buildHost) Find(ctx context.Context, name string) (build.Image, error) {
	image, err := h.describe(ctx, name)
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok {
		return image, build.Errorf(build.Refused, "%s", refusal.Reason)
	}
	if errors.Is(err, errNoImage) {
		return image, build.Errorf(build.Refused, "%v", err)
	} else if err != nil {
		return image, err
	}
	policy, err := h.service.Policy(ctx, h.sandbox)
	if err == nil && !policy.AllowsImage(image.Name) { // so it is the sandbox's own
		image.Name = ""
	}
	return image, err
}

// Reconfigure implements [build.Host].
func (h *buildHost) Reconfigure(
	ctx context.Context, from build.Image, config imageinfo.Config, lasting bool,
) (name string, _ error) {
	keeping := pool.Keeping{Config: config, Lasting: lasting}
	err := h.askAbout(ctx, from.Name, func(worker fleet.Callee, ref pool.ImageRef) (err error) {
		name, err = methods.CopyImage.Call(ctx, worker, methods.CopyImageRequest{ImageRef: ref, Keeping: keeping})
		return err
	})
	if err == nil && lasting {
		h.lasting = append(h.lasting, name)
	}
	return name, savingError(err)
}

// savingError marks a full disk, or too many layers, as a limit.
func savingError(err error) error {
	if errors.Is(err, fleet.ErrNoRoom) || errors.As(err, new(*jobs.FieldError)) {
		return build.Errorf(build.Limit, "the step's files cannot be saved: %v", err)
	}
	return err
}

// stepNote is how a step last ended.
type stepNote struct {
	Format  int          `json:"v"`
	Image   string       `json:"image,omitzero"`
	Failure *build.Error `json:"failure,omitzero"`
	// Run tells one failure from the next.
	Run uint64 `json:"run,omitzero"`
	// Revision is that of the sandbox in which the image was made.
	Revision string `json:"revision,omitzero"`
}

// Once implements [build.Host].
func (h *buildHost) Once(
	ctx context.Context, key string, fresh bool, waiting func(), create func() (string, error),
) (string, error) {
	key = fmt.Sprintf("step %q %s", h.sandbox, key)
	before, err := h.readStep(ctx, key)
	if err != nil || (before.Image != "" && !fresh) {
		return before.Image, err
	}
	unlock, err := h.lock(ctx, key, waiting)
	if err != nil {
		return "", err
	}
	defer unlock()
	switch now, err := h.readStep(ctx, key); {
	case err != nil || (now.Image != "" && now.Image != before.Image):
		return now.Image, err
	case now.Failure != nil && now.Run != before.Run:
		return "", now.Failure
	}

	image, err := create()
	note, lifetime := stepNote{Format: stepFormat, Image: image, Revision: h.revision}, stepLifetime
	if failure, ok := errors.AsType[*build.Error](err); ok && failure.Kind == build.Failed && before.Image == "" {
		note, lifetime = stepNote{Format: stepFormat, Failure: failure, Run: rand.Uint64()}, failureLifetime
	} else if err != nil {
		return "", err
	}
	encoded, _ := json.Marshal(&note)
	return image, cmp.Or(err, h.service.SaveNote(ctx, h.caller, key, encoded, lifetime))
}

// readStep leaves out an image that no worker has any more, or whose step the sandbox's network may now let finish.
func (h *buildHost) readStep(ctx context.Context, key string) (note stepNote, _ error) {
	encoded, err := h.service.Note(ctx, h.caller, key)
	if err != nil || json.Unmarshal(encoded, &note) != nil || note.Format != stepFormat {
		return stepNote{}, err
	}
	if note.Image == "" {
		return note, nil
	}
	image, err := h.describe(ctx, note.Image)
	if err != nil || (image.Config.Labels[build.UnreachedLabel] != "" && note.Revision != h.revision) {
		return stepNote{}, missing(err, nil)
	}
	return note, nil
}

func (h *buildHost) lock(ctx context.Context, name string, waiting func()) (unlock func(), _ error) {
	return awaitLock(ctx, h.service, h.caller, name, waiting)
}

func awaitLock(ctx context.Context, locks Notes, caller Caller, name string, waiting func()) (unlock func(), _ error) {
	for waiting = sync.OnceFunc(waiting); ; {
		if unlock, err := locks.TryLock(ctx, caller, name); unlock != nil || err != nil {
			return unlock, err
		}
		waiting()
		if !fleet.Sleep(ctx, lockInterval) {
			return nil, ctx.Err()
		}
	}
}
