package store

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
)

// Membership is what stays the same over a worker's life.
type Membership struct {
	ID     string
	Offers []fleet.Offer
	Limits Limits
	// Deployment is the id from [Store.Deployment]. Join writes it back if Redis has lost its data.
	Deployment string
	// Interval is the time between heartbeats. After Liveness without one, the worker is declared dead.
	Interval, Liveness time.Duration
	// SessionGrace is also how long a Redis that has forgotten the fleet waits for its workers.
	SessionGrace time.Duration
}

// Member is a worker's side of the store.
type Member struct {
	store      *Store
	id         string
	membership Membership
	served     jsontext.Value
	queues     []TaskQueue
	// queueKeys names the queues for the claim script.
	queueKeys jsontext.Value
	joined    bool
	// peers are some of the workers that the last heartbeat found. Like joined, it is for one goroutine.
	peers []string
	// moreToTake is true if the last claim left tasks in the queues.
	moreToTake atomic.Bool
	// serveWhile is set by [Member.ServeWhile].
	serveWhile atomic.Int64
	finisher   finisher
}

// Member does not contact Redis. Call [Member.Join] first.
func (s *Store) Member(membership Membership) *Member {
	m := &Member{store: s, id: membership.ID, membership: membership, queues: s.queuesOf("@"+membership.ID, "")}
	served := map[string]any{}
	for _, offer := range membership.Offers {
		name := offer.Policy.Sandbox
		served[name] = map[string]any{
			"max_scopes": offer.MaxScopes, "side_effects": offer.Policy.SideEffects, "engine": offer.Engine,
			"machine": offer.IsMachine(), "former_engine": cmp.Or(offer.FormerEngine, offer.Engine),
		}
		m.queues = append(m.queues, s.queuesOf(name, name)...)
	}
	var keys []args
	for _, queue := range m.queues {
		keys = append(keys, args{"sandbox": queue.Sandbox, "pending": queue.PendingKey(), "paused": queue.PausedKey()})
	}
	m.served, m.queueKeys = encode(served), encode(keys)
	return m
}

// Queues lists the asynq queues that the worker takes from.
func (m *Member) Queues() []TaskQueue { return m.queues }

// ServeWhile lets a draining worker claim the jobs of its leased sessions for as long as it holds a claim
// with this token or a lower one. Otherwise they are held for the sessions' next worker. With a
// negative token, those of its other sessions are held too.
func (m *Member) ServeWhile(token int64) { m.serveWhile.Store(token) }

// Join publishes the worker and its sandboxes. Call it again when its state changes. told is
// as in [Holdings].
func (m *Member) Join(ctx context.Context, worker *fleet.Worker, told string) error {
	slots := worker.Slots
	if worker.State != fleet.Ready {
		slots = 0
	}
	offers := map[string]any{}
	for _, offer := range m.membership.Offers {
		offers[offer.Policy.Sandbox] = map[string]any{
			"since": worker.Started.UnixMilli(), "slots": slots, "all_slots": worker.Slots,
			"max_scopes": offer.MaxScopes, "policy": string(encode(offer.Policy)),
			"scope": offer.Policy.Scope, "timeout": milliseconds(offer.Policy.TimeoutSeconds.Duration()),
			"revision": offer.Policy.Revision,
			"engine":   offer.Engine, "machine": offer.IsMachine(),
		}
	}
	err := m.store.run(ctx, joinScript, args{
		"worker": m.id, "record": string(encode(worker)), "offers": offers, "limits": m.membership.Limits.stored(),
		"liveness_ms": m.membership.Liveness.Milliseconds(), "deployment": m.membership.Deployment,
		"started_ms": worker.Started.UnixMilli(), "first": !m.joined, "told": m.told(told),
	}).Err()
	m.joined = m.joined || err == nil
	return err
}

func (m *Member) told(generation string) args {
	wait := max(m.membership.Liveness, m.membership.SessionGrace)
	told := args{"generation": generation, "peers": m.peers, "wait": wait.Milliseconds()}
	found := m.store.found.Load()
	if generation == "" && found != nil {
		told["found"], told["peers"] = found.generation, found.workers
	}
	return told
}

// Unpark routes all the jobs that were waiting for a worker of these sandboxes. The sweep does so
// too, but only one chunk each interval.
func (m *Member) Unpark(ctx context.Context) (err error) {
	for _, offer := range m.membership.Offers {
		for more := true; more && err == nil; {
			more, err = m.store.run(ctx, unparkScript, args{"sandbox": offer.Policy.Sandbox}).Bool()
		}
	}
	return err
}

// Holdings is the claims and sessions that a worker really has. Each heartbeat reconciles Redis with
// it, and hands on whatever else Redis has recorded for the worker.
type Holdings struct {
	// Settled is the highest token whose call to Claim has returned. Later claims may still be in
	// flight, so reconciling leaves them alone.
	Settled int64               `json:"settled"`
	Claims  map[int64]fleet.Ref `json:"claims"`
	// Sessions are those that are running, by key.
	Sessions map[string]sessions.Stamp `json:"sessions"`
	// Told is the last of Redis's generations to which the worker has reported all its sessions.
	Told string `json:"-"`
	// Room lists the sandboxes in which the worker can take new sessions now.
	Room     map[string]Room `json:"room"`
	Draining bool            `json:"draining"`
}

// Room is how many more sessions a worker takes, and on which engine.
type Room struct {
	Sessions int    `json:"sessions"`
	Engine   string `json:"engine"`
	// Held counts the sessions that it has, by tenant.
	Held map[string]int `json:"held"`
}

// BeatReply is the answer to a heartbeat.
type BeatReply struct {
	// Member is false if the worker was declared dead, or Redis lost its data.
	Member bool
	// Busy is true if the worker holds a job, or one is routed to it.
	Busy bool
	// Batches is true if [Member.Drives] may list any.
	Batches bool
	// LeftBehind is set if [Member.Take] may find anything, and changes when there is more.
	LeftBehind string
	// Differ has the keys of the sessions that the worker must report. Extended is true if one has
	// an extension that the worker has not applied.
	Differ   []string
	Extended bool
	// Awaited has the keys of the ordinary sessions for which a job is waiting.
	Awaited []string
	// Generation changes whenever Redis may have lost data.
	Generation string
	// Stop lists the tokens of claims that were cancelled or no longer stand.
	Stop []int64
}

// Beat sends a heartbeat, reconciles Redis with the holdings, and does a [Store.Sweep].
func (m *Member) Beat(ctx context.Context, worker *fleet.Worker, holdings Holdings) (BeatReply, error) {
	returned, err := m.store.start(ctx, m.store.client, beatScript, args{
		"worker": m.id, "record": string(encode(worker)), "holdings": holdings, "told": m.told(holdings.Told),
		"interval_ms": m.membership.Interval.Milliseconds(),
	}).Result()
	if errors.Is(err, redis.Nil) {
		return BeatReply{}, nil
	} else if err != nil {
		return BeatReply{}, err
	}
	f := replyOf(returned)
	beat := BeatReply{
		Member: true, Busy: f.flag("busy"), Batches: f.flag("batches"), LeftBehind: f.text("left_behind"),
		Differ: f.texts("differ"), Extended: f.flag("extended"), Generation: f.text("generation"),
		Awaited: f.texts("awaited"),
	}
	if holdings.Told == "" || holdings.Told == beat.Generation {
		m.peers = f.texts("peers")
	}
	for _, token := range f.list("stop") {
		beat.Stop = append(beat.Stop, token.(int64))
	}
	return beat, nil
}

// Leave hands on the worker's jobs and sessions, and deletes its keys. why goes into the result of
// any job that is lost as a consequence.
func (m *Member) Leave(ctx context.Context, why string) error {
	return m.store.run(ctx, leaveScript, args{"worker": m.id, "why": why}).Err()
}
