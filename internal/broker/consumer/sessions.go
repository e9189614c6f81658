package consumer

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/pool"
)

// The pool owns its sessions, and Redis has a copy of their records. A job or a request reports its
// own change before it answers. Each heartbeat finds the copies that differ for any other reason.

const (
	reportChunk = 128
	// maxClosedAway is how many closes of sessions that were away a worker remembers.
	maxClosedAway = 1 << 14
	// maxExtensionWait bounds the wait for a container to hear of an extension.
	maxExtensionWait = 10 * time.Second
)

// reporter is the state of the goroutine that reports what heartbeats find.
type reporter struct {
	// wanted has the latest heartbeat's reply, if that leaves something to report.
	wanted chan store.BeatReply
	// extending has locks, shared out by key, that keep a session's extensions in order.
	extending [64]sync.Mutex
	// closedAway has, by key, the epochs that were closed while they were away. The pool may yet resume one.
	closedAway *lru.Cache[string, int64]
}

func newReporter() reporter {
	closedAway, _ := lru.New[string, int64](maxClosedAway) // only a size of zero fails
	return reporter{wanted: make(chan store.BeatReply, 1), closedAway: closedAway}
}

func (w *Worker) keepReporting(ctx context.Context) {
	for {
		var beat store.BeatReply
		select {
		case <-ctx.Done():
			return
		case beat = <-w.reporter.wanted:
		}
		keys, everything := beat.Differ, beat.Generation != w.toldGeneration()
		if everything {
			keys = append(keys, w.pool.Keys(true)...)
		}
		// After an error, the next heartbeat finds the same again.
		if w.report(ctx, keys...) == nil && everything && w.member.Recall(ctx) == nil {
			w.mu.Lock()
			w.told = beat.Generation
			w.mu.Unlock()
			signal(w.beatNow)
		}
	}
}

func (w *Worker) toldGeneration() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.told
}

// report tells Redis of sessions, and acts on its rulings in the background.
func (w *Worker) report(ctx context.Context, keys ...string) error {
	for some := range slices.Chunk(keys, reportChunk) {
		rulings, err := w.send(ctx, some...)
		if err != nil {
			return err
		}
		for i, ruling := range rulings {
			if !ruling.Extended.IsZero() {
				w.tasks.Go(func() { _ = w.applyExtension(w.life, some[i]) }) // it stays stored until it is applied
			}
		}
	}
	return nil
}

// send reports sessions, and gives up those that are no longer this worker's.
func (w *Worker) send(ctx context.Context, keys ...string) ([]store.Ruling, error) {
	records := make([]sessions.Record, len(keys))
	for i, key := range keys {
		records[i] = w.pool.Record(key)
	}
	return w.sendRecords(ctx, records...)
}

func (w *Worker) sendRecords(ctx context.Context, records ...sessions.Record) ([]store.Ruling, error) {
	for i := range records {
		record := &records[i]
		closed, _ := w.reporter.closedAway.Peek(record.Key)
		switch {
		case closed == record.Epoch && (record.Held() || record.State == sessions.Away):
			record.End(sessions.ByClose)
			w.tasks.Go(func() { _ = w.pool.CloseSession(w.life, record.Key, record.Epoch) })
		case record.Held() && w.engineGivenUp.Load():
			// The version stays, so that the true record replaces this one if the engine comes back.
			record.End(sessions.ByLeaving)
			record.Version--
		}
	}
	rulings, err := w.member.Report(ctx, records)
	for i, ruling := range rulings {
		record := &records[i]
		switch {
		case !record.Held():
		case ruling.Ended:
			w.tasks.Go(func() { _ = w.pool.CloseSession(w.life, record.Key, record.Epoch) })
		case ruling.Taken:
			w.tasks.Go(func() { _ = w.pool.LetGo(w.life, record.Key, record.Epoch) })
		}
	}
	return rulings, err
}

// applyExtension gives a session the end of its lease that Redis has stored for it, if any.
func (w *Worker) applyExtension(ctx context.Context, key string) error {
	lock := &w.reporter.extending[int(crc32.ChecksumIEEE([]byte(key)))%len(w.reporter.extending)]
	lock.Lock()
	defer lock.Unlock()
	ctx, cancel := context.WithTimeout(ctx, maxExtensionWait)
	defer cancel()
	for {
		before := w.pool.Record(key)
		rulings, err := w.send(ctx, key)
		if err != nil {
			return err
		}
		if until := rulings[0].Extended; !until.IsZero() {
			if err := w.pool.Extend(ctx, key, until); err != nil {
				return err
			}
			continue
		}
		// If another report has applied it meanwhile, the journal may not have it yet.
		if after := w.pool.Record(key); after.Expires().Equal(before.Expires()) {
			return nil
		}
	}
}

// addSessionMethods makes the worker report what a request has done to a session.
func (w *Worker) addSessionMethods(table fleet.Table) {
	fleet.CloseSession.Handle(table, func(ctx context.Context, ref fleet.SessionRef) (fleet.None, error) {
		defer signal(w.beatNow) // to offer its room
		err := w.pool.CloseSession(ctx, ref.Key, ref.Epoch)
		if err == nil {
			_ = w.report(ctx, ref.Key) // the caller asks again until Redis has it
		}
		return fleet.None{}, err
	})
	fleet.ForgetSession.HandleRepeatable(table, func(_ context.Context, ref fleet.SessionRef) (fleet.None, error) {
		w.reporter.closedAway.Add(ref.Key, ref.Epoch)
		w.member.Forget(ref)
		signal(w.beatNow) // to remove what it has left
		return fleet.None{}, nil
	})
	fleet.PauseSession.Handle(table, func(ctx context.Context, request fleet.SessionPause) (fleet.None, error) {
		defer signal(w.beatNow) // to offer its room
		if _, err := fleet.PauseSession.Call(ctx, w.poolMethods, request); err != nil {
			return fleet.None{}, err
		}
		rulings, err := w.send(ctx, request.Key)
		if err != nil || rulings[0].Taken {
			return fleet.None{}, errors.Join(fleet.ErrLost, err)
		}
		return fleet.None{}, nil
	})
	fleet.ConfirmExtension.Handle(table, func(ctx context.Context, ref fleet.SessionRef) (fleet.None, error) {
		err := w.applyExtension(ctx, ref.Key)
		if err != nil && !errors.Is(err, pool.ErrNoSession) {
			return fleet.None{}, errors.Join(fleet.ErrLost, err)
		}
		// If the session has gone or moved, Redis knows by now, and the caller looks there again.
		if record := w.pool.Record(ref.Key); !record.Held() || record.Epoch != ref.Epoch {
			return fleet.None{}, fleet.ErrLost
		}
		return fleet.None{}, methods.ForCaller(err)
	})
}

// sessionHoldings fills in the sessions that the worker has, and the room that it offers for more.
func (w *Worker) sessionHoldings(holdings *store.Holdings, ready bool) {
	holdings.Sessions, holdings.Room = map[string]sessions.Stamp{}, map[string]store.Room{}
	if w.engineGivenUp.Load() {
		return
	}
	for name, counts := range w.pool.Stats().Sandboxes {
		if ready && counts.Room > 0 {
			// The cap lets other workers get their share.
			holdings.Room[name] = store.Room{
				Sessions: min(counts.Room, 4*w.description.Slots), Engine: w.offer(name).Engine, Held: map[string]int{},
			}
		}
	}
	for _, key := range w.pool.Keys(false) {
		record := w.pool.Record(key)
		holdings.Sessions[key] = record.Stamp
		if room, offered := holdings.Room[record.Sandbox]; offered && record.State == sessions.Running {
			room.Held[record.Tenant]++
		}
	}
}
