// Package consumer makes a pool one of the workers behind a Redis. It takes a job
// only for a free slot, keeps a heartbeat by which the others tell that it lives,
// and hands on what it cannot finish. The rules of delivery are in the store's scripts.
package consumer

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/broker/copies"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// Config describes a worker.
type Config struct {
	// ID must be new for each process, and is the pool's Host.Worker. See [NewID].
	ID      string
	Version string
	// DrainTime is how long a draining worker lets its jobs run; the default is 30 seconds.
	DrainTime time.Duration
	// MoveTime is how much longer it may take to move sessions and snapshots to other engines; the
	// default is five minutes.
	MoveTime time.Duration
	// SuccessorTime is how long a worker that is told to stop waits for another to be ready, if none is. It
	// serves meanwhile. An operator's drain does not wait.
	SuccessorTime time.Duration
	// TransientEngine says that containers end with the worker, as in a pod. A drain then leaves a leased session
	// as saved files, and gives those even to a worker that has no room.
	TransientEngine bool
	// DrainIdle is how long a draining worker waits for its sessions' next job
	// before it counts them as idle; the default is 2 seconds.
	DrainIdle time.Duration
	Limits    store.Limits
	// OnResult sees each result of this worker's that became final. It must not block.
	OnResult func(jobs.Result)
	// Logger never receives a job's code or output; nil discards.
	Logger *slog.Logger
	// Interval is the time between heartbeats, a second by default. A worker is
	// dead after five without one.
	Interval time.Duration
}

const missedBeats = 5

// Worker serves a pool's sandboxes.
type Worker struct {
	store  *store.Store
	pool   Pool
	config Config
	logger *slog.Logger
	// description is the part of the worker's record that never changes.
	description fleet.Worker
	offers      []fleet.Offer
	member      *store.Member
	// life lasts until Run has stored what results it can.
	life context.Context

	gate *gate
	// beatNow triggers an early heartbeat. The others make the worker look for batches to drive
	// (driveNow) and parked jobs (joined).
	beatNow, driveNow, joined chan struct{}
	// leftBehind has the latest [store.BeatReply.LeftBehind].
	leftBehind chan string
	reporter   reporter
	// engineGivenUp is true once the engine has been down for so long that other workers should
	// have this one's sessions.
	engineGivenUp atomic.Bool
	// published is the [fleet.WorkerState] that Redis has.
	published atomic.Value
	copies    *copies.Holder
	drainState
	tasks      sync.WaitGroup
	unfinished sync.WaitGroup
	finished   atomic.Uint64
	// poolMethods are the pool's own; see [Worker.methods].
	poolMethods fleet.Table
	images      imageState

	mu       sync.Mutex
	attempts map[int64]*attempt
	// settled is the highest token whose call to Claim has returned; see [store.Holdings].
	settled  int64
	claiming bool
	// cancelled holds the cancellations that came while a claim was in flight, since
	// they may be for its jobs.
	cancelled          map[fleet.Ref]bool
	draining, cordoned bool
	engineFault        error
	redisFault         error
	lastSessionJob     time.Time
	// told is [store.Holdings.Told].
	told string
}

var unsafeInID = regexp.MustCompile(`[^A-Za-z0-9_.-]`)

// NewID is the host's name with a random suffix.
func NewID() string {
	host, _ := os.Hostname()
	host = unsafeInID.ReplaceAllString(cmp.Or(host, "worker"), "-")
	return host[:min(len(host), 48)] + "-" + uuid.NewString()[:8]
}

// New prepares a worker over a pool that is open, and so has its images.
func New(st *store.Store, pool Pool, config Config) *Worker {
	config.ID = cmp.Or(config.ID, NewID())
	config.DrainTime = cmp.Or(config.DrainTime, 30*time.Second)
	config.MoveTime = cmp.Or(config.MoveTime, 5*time.Minute)
	config.DrainIdle = cmp.Or(config.DrainIdle, 2*time.Second)
	config.Interval = cmp.Or(config.Interval, store.Interval)
	host, _ := os.Hostname()
	w := &Worker{
		store: st, pool: pool, config: config, offers: pool.Offers(), poolMethods: pool.Methods(config.ID),
		logger: cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		description: fleet.Worker{
			ID: config.ID, Host: host, Version: config.Version, Started: time.Now().UTC(),
			Slots: pool.Stats().Slots, Engines: pool.Engines(),
		},
		beatNow: make(chan struct{}, 1), driveNow: make(chan struct{}, 1), joined: make(chan struct{}, 1),
		leftBehind: make(chan string, 1), reporter: newReporter(),
		attempts: map[int64]*attempt{}, cancelled: map[fleet.Ref]bool{},
		redisFault: errors.New("the worker has not joined the fleet"),
	}
	w.prepare()
	w.copies = copies.NewHolder(st, config.ID, pool.Sandboxes(), w.logger)
	pool.SetPeers(w.copies)
	for _, offer := range w.offers {
		w.description.Sandboxes = append(w.description.Sandboxes, offer.Policy.Sandbox)
	}
	return w
}

func (w *Worker) offer(name string) *fleet.Offer {
	return &w.offers[slices.IndexFunc(w.offers, func(offer fleet.Offer) bool { return offer.Policy.Sandbox == name })]
}

// Ready returns why the worker takes no new jobs, or nil if it does.
func (w *Worker) Ready() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.draining {
		return errors.New("the worker is draining")
	}
	if w.cordoned {
		return errors.New("the worker is cordoned")
	}
	return cmp.Or(w.engineFault, w.redisFault)
}

// Abort ends Run without waiting for the jobs that run. They are handed on as if
// the worker had died.
func (w *Worker) Abort() { w.abort() }

// Run takes jobs until the context ends or an operator asks, and then drains: it finishes the
// jobs that it has, and hands on its sessions and snapshots. Call it once, and close the pool
// afterwards.
func (w *Worker) Run(ctx context.Context) error {
	stop := ctx
	if w.config.SuccessorTime > 0 {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, w.beginDrain = context.WithCancelCause(ctx)
	defer w.beginDrain(nil)
	defer w.copies.Close()
	if err := w.store.Retry(stop, func() error { return w.join(stop) }); err != nil {
		if stop.Err() != nil {
			return nil
		}
		return err
	}
	life, die := context.WithCancel(context.WithoutCancel(ctx))
	w.life = life
	defer w.tasks.Wait()
	defer die()
	beating, stopBeating := context.WithCancel(life)
	defer stopBeating()
	var heart sync.WaitGroup
	heart.Go(func() { w.keepBeating(beating) })
	w.tasks.Go(func() { w.store.Listen(life, w.config.ID, w.receive) })
	w.tasks.Go(func() { w.store.Answer(life, w.config.ID, w.methods(), func() {}) })
	w.tasks.Go(func() { w.watchEngine(life) })
	w.tasks.Go(func() { w.keepReaping(life) })
	w.tasks.Go(func() { w.keepUnparking(beating) })
	w.tasks.Go(func() { w.keepPublishingImages(beating) })
	w.tasks.Go(func() { w.keepReporting(beating) })
	feeding, stopFeeding := context.WithCancel(ctx)
	defer stopFeeding()
	w.tasks.Go(func() { w.feed(feeding) })
	w.tasks.Go(func() { w.copies.KeepPurging(feeding) })
	if w.config.SuccessorTime > 0 {
		w.tasks.Go(func() { w.drainWithSuccessor(stop, feeding) })
	}
	resuming, stopResuming := context.WithCancel(life)
	defer stopResuming()
	var resumer sync.WaitGroup
	resumer.Go(func() { w.keepResuming(resuming) })

	intake, err := w.startIntake()
	if err == nil {
		w.logger.Info("taking jobs", "worker", w.config.ID, "slots", w.description.Slots, "sandboxes",
			w.description.Sandboxes)
		w.drain(ctx)
		stopFeeding()
		intake.stop()
		w.stopAll(errAbandoned)
		// Give finished attempts a few seconds to store their results, but do not
		// wait out an outage of Redis.
		patience := time.AfterFunc(missedBeats*w.config.Interval, die)
		w.unfinished.Wait()
		patience.Stop()
	}
	stopResuming()
	resumer.Wait()
	if w.config.TransientEngine {
		w.saveLeftSessions()
	}
	if w.outcome.SessionsMoved > 0 {
		w.discardMoved(life)
	}
	stopBeating()
	heart.Wait()
	w.leave(context.WithoutCancel(ctx), intake)
	close(w.left)
	return err
}

func (w *Worker) leave(ctx context.Context, intake *intake) {
	brief, cancel := context.WithTimeout(ctx, 2*store.Interval)
	defer cancel()
	err := w.member.Leave(brief, "worker "+w.config.ID+" was stopped before the job ended")
	if intake != nil {
		intake.close()
	}
	if err == nil {
		err = w.store.DeleteRetiredQueues(brief)
	}
	if err != nil {
		w.logger.Warn("could not leave the fleet; the other workers will clear up", "error", err)
	}
}

func (w *Worker) join(ctx context.Context) error {
	deployment, err := w.store.Deployment(ctx)
	if err != nil {
		return err
	}
	w.member = w.store.Member(store.Membership{
		ID: w.config.ID, Offers: w.offers, Limits: w.config.Limits, Deployment: deployment,
		Interval: w.config.Interval, Liveness: missedBeats * w.config.Interval,
		SessionGrace: w.pool.Stats().SessionGrace,
	})
	w.gate = newGate(w.member.Queues(), w.description.Slots)
	if err := w.member.Recall(ctx); err != nil {
		return err
	}
	if err := w.member.Join(ctx, w.record(), ""); err != nil {
		return err
	}
	w.published.Store(fleet.Ready)
	w.setFault(&w.redisFault, nil)
	return nil
}

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
