package store

import (
	"context"
	"time"

	"github.com/sandq/sandq/jobs"
)

// Claim is a worker's hold on one attempt at a job. Once the job is handed on,
// nothing that is done under the old claim has any effect.
type Claim struct {
	Ref Ref
	// Token is unique among the worker's claims, and grows.
	Token int64
	// Task is the asynq message that stands for the job.
	Task    string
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

	head       head
	meta, body string
}

// Claim takes up to want jobs, the most urgent first, and gives them the tokens
// from first on. With shared false it takes only what is routed to this worker.
// If more is false, the worker is sent [NoticeWake] when there is work again.
func (m *Member) Claim(ctx context.Context, want int, first int64, shared bool) (claims []*Claim, more bool, err error) {
	reply, err := m.store.run(ctx, claimScript, m.id, want, first, shared, m.served).Slice()
	if err != nil {
		return nil, false, err
	}
	for _, item := range reply[1:] {
		f := item.([]any)
		claim := &Claim{
			Token: f[0].(int64), Waited: time.Duration(f[1].(int64)) * time.Microsecond, Attempt: int(f[2].(int64)),
			Pure: f[3] == int64(1), Warm: f[4] == int64(1), Ran: f[5] == int64(1),
			Task: f[6].(string), Scope: jobs.Scope(f[7].(string)), ScopeKey: f[8].(string), Revision: f[9].(string),
			meta: f[11].(string), body: f[12].(string),
		}
		if err := decode(f[10].(string), &claim.head); err != nil {
			return nil, false, err
		}
		claim.Ref, claim.Live = claim.head.Ref, claim.head.Live
		claims = append(claims, claim)
	}
	return claims, reply[0] == int64(1), nil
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

// Finish stores the result and sends it to whoever waits. It returns false if
// the claim no longer stands.
func (m *Member) Finish(ctx context.Context, claim *Claim, result *jobs.Result) (bool, error) {
	return m.store.run(ctx, finishScript, claim.Ref, m.id, claim.Token, string(result.Status), encode(result), result.Timing.RunMS).Bool()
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
