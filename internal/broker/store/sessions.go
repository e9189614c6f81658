package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/limits"
)

const (
	// newRedisWait is how long a Redis that no worker has joined may be one that has lost its data.
	newRedisWait = 5 * time.Second
	// maxUnsureWait bounds the wait for workers to tell Redis of their sessions.
	maxUnsureWait = 10 * time.Second
	// maxArrivalWait is how long an extension waits for a session's next worker, so that not only Redis knows of it.
	maxArrivalWait = 10 * time.Second
)

// Sessions lists every tenant's sessions and invocations, the latest used first.
func (s *Store) Sessions(ctx context.Context) ([]fleet.Session, error) {
	keys, err := s.run(ctx, sessionKeysScript, args{}).StringSlice()
	if err != nil {
		return nil, err
	}
	list := []fleet.Session{}
	for some := range slices.Chunk(keys, chunk) {
		stored, _, err := s.readSessions(ctx, some)
		if err != nil {
			return nil, err
		}
		for i := range stored {
			session, err := stored[i].describe()
			if err != nil {
				return nil, err
			}
			if stored[i].exists() {
				list = append(list, session)
			}
		}
	}
	slices.SortFunc(list, func(a, b fleet.Session) int { return b.LastUsed.Compare(a.LastUsed) })
	return list, nil
}

// Session finds one by its key. The caller checks its tenant.
func (s *Store) Session(ctx context.Context, key string) (fleet.Session, error) {
	stored, err := s.readSession(ctx, key)
	if err != nil {
		return fleet.Session{}, err
	}
	if !stored.exists() {
		return fleet.Session{}, fleet.ErrNotFound
	}
	return stored.describe()
}

// readSession does not take the word of a Redis that may have forgotten the session.
func (s *Store) readSession(ctx context.Context, key string) (*storedSession, error) {
	for began := time.Now(); time.Since(began) < maxUnsureWait; {
		stored, unsure, err := s.readSessions(ctx, []string{key})
		if err != nil {
			return nil, err
		}
		if stored[0].exists() || !unsure {
			return &stored[0], nil
		}
		if !fleet.Sleep(ctx, Interval/10) {
			return nil, ctx.Err()
		}
	}
	return nil, fmt.Errorf("a worker has not told Redis of its sessions since Redis restarted: %w", fleet.ErrNoWorker)
}

func (s *Store) readSessions(ctx context.Context, keys []string) (_ []storedSession, unsure bool, _ error) {
	returned, err := s.run(ctx, sessionReadScript,
		args{"keys": keys, "new_redis_ms": newRedisWait.Milliseconds()}).Result()
	if err != nil {
		return nil, false, err
	}
	stored, err := sessionsIn(replyOf(returned))
	return stored, replyOf(returned).flag("unsure"), err
}

func sessionsIn(f reply) ([]storedSession, error) {
	stored := make([]storedSession, len(f.list("sessions")))
	for i, text := range f.list("sessions") {
		if err := decode(text.(string), &stored[i]); err != nil {
			return nil, err
		}
	}
	return stored, nil
}

// CloseSession has a session's container removed, after its running job. Jobs that still wait get
// a new one. Closing a session that has none is no error.
func (s *Store) CloseSession(ctx context.Context, key string) error { return s.Closer(key)(ctx) }

// Closer returns a [Store.CloseSession] that is safe to retry: it stays with the epoch that it first finds.
func (s *Store) Closer(key string) func(context.Context) error {
	var ref *fleet.SessionRef
	return func(ctx context.Context) error {
		if ref == nil {
			stored, err := s.readSession(ctx, key)
			if err != nil || stored.latestEpoch() == 0 {
				return err
			}
			ref = &fleet.SessionRef{Tenant: stored.Tenant, Key: key, Epoch: stored.latestEpoch()}
		}
		return s.closeEpoch(ctx, *ref)
	}
}

func (s *Store) closeEpoch(ctx context.Context, ref fleet.SessionRef) error {
	forgotten := map[string]bool{}
	for asked := false; ; {
		named := args{"key": ref.Key, "epoch": ref.Epoch, "new_redis_ms": newRedisWait.Milliseconds()}
		returned, err := s.run(ctx, sessionCloseScript, named).Result()
		if err != nil {
			return err
		}
		if replyOf(returned).flag("unsure") {
			if err := s.awaitOwner(ctx); err != nil {
				return err
			}
			continue
		}
		near := slices.DeleteFunc(replyOf(returned).texts("near"), func(worker string) bool { return forgotten[worker] })
		if len(near) > 0 {
			closed := fleet.SessionRef{Tenant: ref.Tenant, Key: ref.Key, Epoch: replyOf(returned).number("epoch")}
			if err := s.tellToForget(ctx, closed, near, forgotten); err != nil {
				return err
			}
			continue // Redis may have lost the close meanwhile
		}
		done, worker := replyOf(returned).flag("done"), replyOf(returned).text("worker")
		if done && (asked || worker == "") {
			return nil
		}
		if asked {
			if err := s.awaitOwner(ctx); err != nil {
				return err
			}
		}
		if _, err := fleet.CloseSession.Call(ctx, s.Callee(worker, 0), ref); err != nil && !unanswered(err) {
			return err
		}
		asked = true
	}
}

// tellToForget adds the workers that answer to forgotten. A close that only Redis knew of would be undone if Redis
// lost its data, since they would tell it of the session again.
func (s *Store) tellToForget(
	ctx context.Context, ref fleet.SessionRef, workers []string, forgotten map[string]bool,
) error {
	for _, worker := range workers {
		_, err := fleet.ForgetSession.Call(ctx, s.Callee(worker, 0), ref)
		if unanswered(err) {
			return s.awaitOwner(ctx)
		} else if err != nil {
			return err
		}
		forgotten[worker] = true
	}
	return nil
}

// ExtendSession sets a session's lease to end lifetime from now, which must be above zero. It fails
// with [fleet.ErrNoWorker] if the session has been away for longer than its grace.
func (s *Store) ExtendSession(ctx context.Context, ref fleet.SessionRef, lifetime limits.Seconds) error {
	for began := time.Now(); ; {
		named := args{
			"key": ref.Key, "epoch": ref.Epoch, "lifetime_ms": lifetime.Duration().Milliseconds(),
			"new_redis_ms": newRedisWait.Milliseconds(),
		}
		returned, err := s.run(ctx, sessionExtendScript, named).Result()
		if err != nil {
			return err
		}
		switch f := replyOf(returned); f.text("outcome") {
		case "stored":
			return nil
		case "coming":
			if time.Since(began) > maxArrivalWait {
				return nil
			}
		case "gone":
			return fleet.ErrNotFound
		case "unreachable":
			return fmt.Errorf("the session's worker is away, and none has resumed it: %w", fleet.ErrNoWorker)
		case "ask":
			ref.Epoch = f.number("epoch")
			if err := s.confirmExtension(ctx, ref, f.text("worker"), f.text("generation")); !unanswered(err) {
				return err
			}
		}
		if err := s.awaitOwner(ctx); err != nil {
			return err
		}
	}
}

// confirmExtension has the worker apply what was stored in the given generation. In a later one it may
// have found nothing to apply.
func (s *Store) confirmExtension(ctx context.Context, ref fleet.SessionRef, worker, generation string) error {
	if _, err := fleet.ConfirmExtension.Call(ctx, s.Callee(worker, 0), ref); err != nil {
		return err
	}
	present, err := s.run(ctx, generationScript, args{}).Text()
	if err == nil && present != generation {
		return fleet.ErrLost
	}
	return err
}

func unanswered(err error) bool {
	return errors.Is(err, fleet.ErrNoWorker) || errors.Is(err, fleet.ErrLost)
}

// awaitOwner pauses before a request is sent again. An owner that does not answer either
// reconnects or is declared dead.
func (s *Store) awaitOwner(ctx context.Context) error {
	if !fleet.Sleep(ctx, Interval/4) {
		return ctx.Err()
	}
	return s.Sweep(ctx, Interval)
}

// notMember turns a script's nil into [ErrNotMember].
func notMember(err error) error {
	if errors.Is(err, redis.Nil) {
		return ErrNotMember
	}
	return err
}
