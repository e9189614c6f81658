package store

import (
	"context"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
)

// untilNextDequeue is how long results are delayed, so that they can share a round trip with
// the worker's next dequeue.
const untilNextDequeue = 2 * time.Millisecond

// resultGroup is the results that one run of the finish script stores. A run costs Redis more than
// a result does, so those that come while one run is under way share the next.
type resultGroup struct {
	results  []finished
	attached attachments
	// done is closed once stored or err is set.
	done   chan struct{}
	stored []bool
	err    error
}

type finished struct {
	Ref       string      `json:"ref"`
	Token     int64       `json:"token"`
	Status    jobs.Status `json:"status"`
	Result    int         `json:"result"`
	RunMS     float64     `json:"run_ms"`
	StateLost bool        `json:"state_lost,omitzero"`
	Spent     fleet.Spent `json:"spent"`
}

// finisher is a worker's state of grouping its results.
type finisher struct {
	// sending is held during a run.
	sending sync.Mutex
	mu      sync.Mutex
	// open is the group that the next result joins, if any.
	open *resultGroup
}

// join returns the result's group and its place there. Whoever gets the first place sends the group.
func (f *finisher) join(result finished, text []byte) (group *resultGroup, place int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == nil || len(f.open.results) == chunk || f.open.attached.size()+len(text) > inlineBytes {
		f.open = &resultGroup{done: make(chan struct{})}
	}
	return f.open, f.open.add(result, text)
}

func (f *finisher) seal(group *resultGroup) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == group {
		f.open = nil
	}
}

func (g *resultGroup) add(result finished, text []byte) (place int) {
	result.Result = g.attached.add(text)
	g.results = append(g.results, result)
	return len(g.results) - 1
}

// Finish stores the result and sends it to whoever waits. It returns false if the claim no longer
// stands. Calls that overlap may share the context of one of them.
func (m *Member) Finish(ctx context.Context, claim *Claim, result *jobs.Result) (bool, error) {
	refusedForLoss := result.ErrorField == "require_state" && claim.Placement != nil &&
		(claim.Placement.Record.State == sessions.Lost || claim.Placement.Record.Untold)
	entry := finished{
		Ref: string(claim.Ref), Token: claim.Token, Status: result.Status, RunMS: result.Timing.RunMS,
		StateLost: result.StateLost || refusedForLoss,
		Spent:     fleet.SpentBy(result, claim.Scope, claim.head.StartOnly),
	}
	text := encode(result)
	if len(text) > inlineBytes { // alone, so that it holds up no others
		group := &resultGroup{done: make(chan struct{})}
		group.add(entry, text)
		m.sendResults(ctx, group)
		return group.outcome(0)
	}
	group, place := m.finisher.join(entry, text)
	if place == 0 {
		m.finisher.sending.Lock()
		defer m.finisher.sending.Unlock()
		m.finisher.seal(group)
		m.sendResults(ctx, group)
	}
	return group.outcome(place)
}

func (m *Member) sendResults(ctx context.Context, group *resultGroup) {
	defer close(group.done)
	var delay time.Duration
	if m.moreToTake.Load() {
		delay = untilNextDequeue
	}
	client := m.store.deferredIfSmall(group.attached.size(), delay)
	named := args{"worker": m.id, "results": group.results}
	group.stored, group.err = m.store.start(ctx, client, finishScript, named, group.attached...).BoolSlice()
}

func (g *resultGroup) outcome(place int) (bool, error) {
	<-g.done
	return g.err == nil && g.stored[place], g.err
}
