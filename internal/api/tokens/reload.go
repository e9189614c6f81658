package tokens

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/audit"
	"github.com/sandq/sandq/internal/fleet"
)

// watchInterval is how often the file is read. Reading it by name follows any way of replacing it, on any file system.
const watchInterval = 500 * time.Millisecond

// ErrRevoked ends the requests of a token that has been removed, or that no longer permits what it did.
var ErrRevoked = errors.New("the token has been removed or changed")

// life lasts through reloads for as long as a token keeps its access.
type life struct {
	ctx context.Context
	end context.CancelFunc
}

func (s *Set) load(path string, text []byte) error {
	next, former := &state{file: sha256.Sum256(text)}, s.state()
	if err := next.parse(text); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	loaded, outgoing := next.entries, map[[sha256.Size]byte]*Grant{}
	for _, old := range former.entries {
		if old.grant.life != nil {
			outgoing[old.hash] = old.grant
		} else if err := next.enter(old); err != nil {
			return fmt.Errorf("%s, with --token or SANDQ_TOKEN: %w", path, err)
		}
	}
	for _, entry := range loaded {
		if old := outgoing[entry.hash]; old != nil && entry.grant.covers(old) {
			entry.grant.life = old.life
			delete(outgoing, entry.hash)
			continue
		}
		ctx, end := context.WithCancel(context.Background())
		entry.grant.life = &life{ctx, end}
	}
	s.publish(next)
	for _, old := range outgoing {
		old.life.end()
	}
	return nil
}

// covers reports whether g permits all that another grant does.
func (g *Grant) covers(other *Grant) bool {
	forbids := func(sandbox string) bool { return !g.Permits(sandbox) }
	narrower := g.Sandboxes != nil && (other.Sandboxes == nil || slices.ContainsFunc(other.Sandboxes, forbids))
	return g.Tenant == other.Tenant && (g.Operator || !other.Operator) && !narrower
}

// Watch loads the file again whenever it changes, until the context ends, and tells reloaded how that went. The set
// must have loaded it before.
func (s *Set) Watch(ctx context.Context, path string, reloaded func(error)) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // a pipe can be read only once
		return
	}
	// A change counts once two readings agree on it, so that a file which is being written is left alone.
	handled := s.state().file
	previous := handled
	for fleet.Sleep(ctx, watchInterval) {
		text, err := readFile(path)
		now := sha256.Sum256(text)
		if err != nil {
			now = sha256.Sum256([]byte(err.Error()))
		}
		if now == previous && now != handled {
			if err == nil {
				err = s.load(path, text)
			}
			handled = now
			reloaded(err)
		}
		previous = now
	}
}

// Revoked reports whether the grant's token has lost it.
func (g *Grant) Revoked() bool { return g.life != nil && g.life.ctx.Err() != nil }

// guard ends a request when its token is revoked.
type guard struct {
	cancel context.CancelCauseFunc
	// stop is nil until the request has shown a token.
	stop func() bool
}

type guardKey struct{}

// Guard returns a context for one request, which ends with [ErrRevoked] if the token that is given to [Accept] does.
func Guard(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	g := &guard{cancel: cancel}
	return context.WithValue(ctx, guardKey{}, g), func() {
		if g.stop != nil {
			g.stop()
		}
		cancel(nil)
	}
}

// Accept says that the context's request has shown a grant's token, or something that was signed with it. Call it from
// the request's own goroutine. The first grant stands.
func Accept(ctx context.Context, grant *Grant) {
	audit.NoteCaller(ctx, grant.Tenant, grant.Name, grant.Operator)
	Bind(ctx, grant)
}

// Bind is [Accept] for a request that has shown nothing, and is served only for as long as the grant stands.
func Bind(ctx context.Context, grant *Grant) {
	if g, _ := ctx.Value(guardKey{}).(*guard); g != nil && g.stop == nil && grant.life != nil {
		g.stop = context.AfterFunc(grant.life.ctx, func() { g.cancel(ErrRevoked) })
	}
}
