package store

import (
	"context"
	"slices"
	"time"

	"github.com/sandq/sandq/jobs"
)

// Claim is a worker's hold on one attempt at a job. Once the job is handed on,
// nothing that is done under the old claim has any effect.
type Claim struct {
	Ref Ref
	// Token is unique among the worker's claims, and grows.
	Token   int64
	Attempt int
	// Waited is how much of the job's time had gone when it was claimed.
	Waited time.Duration
	// Pure means that the job has no side effects, and needs no [Member.Start].
	Pure bool
	// Live means that somebody wants the job's output as it comes.
	Live bool
	// Scope is the one that the job was routed by, under the definition Revision.
	Scope    jobs.Scope
	Revision string
	// ScopeKey is set for a session or invocation. Warm means that one of its jobs
	// has started since this worker became its owner, so that any container here
	// is current; Ran, that one has started anywhere.
	ScopeKey  string
	Warm, Ran bool
	// LossSeen means that a job has since been rejected for the loss of that container,
	// and Created that a caller had leased it.
	LossSeen, Created bool

	head       head
	meta, body string
}

// Survey is what a worker learns of its queues with each call of [Member.Claim].
type Survey struct {
	// Depths counts, for each of [Member.Queues], the tasks that the worker may take.
	Depths []int
	// Rest means that there is none, and that [NoticeWake] will say when there is.
	Rest bool
	// Room is false while Redis has too little memory for more results.
	Room bool
}

// Claim takes the jobs that dequeued tasks point to, and gives them the tokens from
// first on. A claim is nil if its task was stale, or if a worker in this state may not
// take it. spare is how many more slots are free. With no tasks, it only surveys.
func (m *Member) Claim(ctx context.Context, tasks []Task, first int64, state WorkerState, spare int) ([]*Claim, Survey, error) {
	args := append(make([]any, 0, 6+3*len(m.queues)+2*len(tasks)), m.id, string(state), spare, m.served, first, len(m.queues))
	args = append(args, m.queueKeys...)
	for _, task := range tasks {
		args = append(args, task.Queue, task.ref())
	}
	reply, err := m.store.startOn(ctx, m.store.Driver(), claimScript, args...).Slice()
	if err != nil {
		return nil, Survey{}, err
	}
	survey := Survey{Rest: reply[0] == int64(1), Room: reply[1] == int64(1)}
	for _, depth := range reply[2].([]any) {
		survey.Depths = append(survey.Depths, int(depth.(int64)))
	}
	m.moreToTake.Store(slices.ContainsFunc(survey.Depths, func(depth int) bool { return depth > 0 }))
	claims := make([]*Claim, len(tasks))
	for i, item := range reply[3].([]any) {
		f, claimed := item.([]any)
		if !claimed {
			continue
		}
		claim := &Claim{
			Token: f[0].(int64), Waited: time.Duration(f[1].(int64)) * time.Microsecond, Attempt: int(f[2].(int64)),
			Pure: f[3] == int64(1), Warm: f[4] == int64(1), Ran: f[5] == int64(1),
			Scope: jobs.Scope(f[6].(string)), ScopeKey: f[7].(string), Revision: f[8].(string),
			meta: f[10].(string), body: f[11].(string), LossSeen: f[12] == int64(1), Created: f[13] == int64(1),
		}
		if err := decode(f[9].(string), &claim.head); err != nil {
			return nil, Survey{}, err
		}
		claim.Ref, claim.Live = claim.head.Ref, claim.head.Live
		claims[i] = claim
	}
	return claims, survey, nil
}

// Job returns the claimed job, fetching it if it is large. Even with an error,
// it has its id and sandbox.
func (m *Member) Job(ctx context.Context, claim *Claim) (jobs.Job, error) {
	if claim.body != "" {
		return claim.head.job(claim.meta, claim.body)
	}
	f, err := fields(m.store.bulk.HMGet(ctx, m.store.key("job", string(claim.Ref)), "meta", "body"))
	if err != nil {
		return claim.head.stub(""), err
	}
	return claim.head.job(f[0], f[1])
}

// Start records that a job with side effects is about to run. It returns false,
// and the job must not run, if it was cancelled or handed on.
func (m *Member) Start(ctx context.Context, claim *Claim) (bool, error) {
	return m.store.run(ctx, startScript, claim.Ref, m.id, claim.Token).Bool()
}

// untilNextDequeue is how long a result waits to share the round trip for the slot's next job.
const untilNextDequeue = 2 * time.Millisecond

// Finish stores the result and sends it to whoever waits. It returns false if
// the claim no longer stands.
func (m *Member) Finish(ctx context.Context, claim *Claim, result *jobs.Result) (bool, error) {
	var patience time.Duration
	if m.moreToTake.Load() {
		patience = untilNextDequeue
	}
	text, client := encode(result), m.store.Passenger(patience)
	stateLost := result.StateLost || (claim.Ran && result.ErrorField == "require_state")
	if len(text) > inlineBytes {
		client = m.store.sized(len(text))
	}
	return m.store.startOn(ctx, client, finishScript, claim.Ref, m.id, claim.Token, string(result.Status), text, result.Timing.RunMS, stateLost).Bool()
}

// Release treats the job as if its worker had died. started says whether its
// program began.
func (m *Member) Release(ctx context.Context, claim *Claim, why string, started bool) error {
	return m.store.run(ctx, releaseScript, claim.Ref, m.id, claim.Token, why, started).Err()
}

// Pass leaves a job that this worker cannot run to one with the format and the
// definition that it was submitted for. It returns false if there is none.
func (m *Member) Pass(ctx context.Context, claim *Claim) (bool, error) {
	return m.store.run(ctx, passScript, claim.Ref, m.id, claim.Token).Bool()
}
