package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
)

// Claim is a worker's hold on one attempt at a job. Its token is a fencing token: once the job is
// handed on, calls under the old claim have no effect.
type Claim struct {
	Ref fleet.Ref
	// Token increases with each of the worker's claims.
	Token   int64
	Attempt int
	// Waited is the time from the job's submission to this claim.
	Waited time.Duration
	// Pure means that the job has no side effects, and needs no [Member.Start].
	Pure bool
	// Live means that somebody wants the job's output as it comes.
	Live bool
	// Scope is the scope that the job was routed by, and Revision that of the sandbox
	// definition in force then.
	Scope    jobs.Scope
	Revision string
	// Placement is set for a job of a session or invocation.
	Placement *sessions.Placement
	// LeaveRoom is that of its [SessionLimit].
	LeaveRoom bool

	head       head
	meta, body string
}

// Survey is what a worker learns of its queues with each call of [Member.Claim].
type Survey struct {
	// Depths counts, for each of [Member.Queues], the tasks that the worker may take.
	Depths []int
	// CanSleep means that no task is pending, so the worker can wait for [NoticeWake] instead of polling.
	CanSleep bool
	// Room is false while Redis has too little memory for more results.
	Room bool
}

// Claim takes the jobs that dequeued tasks point to, and numbers their tokens upwards from first. A
// claim is nil if its task was stale, or if a worker in this state may not take it. spare is the
// number of slots still free. With no tasks, it only returns a [Survey].
func (m *Member) Claim(
	ctx context.Context, tasks []Task, first int64, state fleet.WorkerState, spare int,
) ([]*Claim, Survey, error) {
	type dequeued struct {
		Queue string    `json:"queue"`
		Ref   fleet.Ref `json:"ref"`
	}
	pointers := make([]dequeued, len(tasks))
	for i, task := range tasks {
		pointers[i] = dequeued{task.Queue, task.ref()}
	}
	returned, err := m.store.start(ctx, m.store.Immediate(), claimScript, args{
		"worker": m.id, "state": state, "spare": spare, "served": m.served, "queues": m.queueKeys,
		"tasks": pointers, "first_token": first, "serve_while": m.serveWhile.Load(),
	}).Result()
	if err != nil {
		return nil, Survey{}, err
	}
	all := replyOf(returned)
	survey := Survey{CanSleep: all.flag("can_sleep"), Room: all.flag("room")}
	for _, depth := range all.list("depths") {
		survey.Depths = append(survey.Depths, int(depth.(int64)))
	}
	m.moreToTake.Store(slices.ContainsFunc(survey.Depths, func(depth int) bool { return depth > 0 }))
	claims := make([]*Claim, len(tasks))
	for i, item := range all.list("claims") {
		f := replyOf(item)
		if f == nil {
			continue
		}
		claim := &Claim{
			Token: f.number("token"), Waited: f.microseconds("waited_us"), Attempt: int(f.number("attempt")),
			Pure: f.flag("pure"), Scope: jobs.Scope(f.text("scope")), Revision: f.text("revision"),
			meta: f.text("meta"), body: f.text("body"),
		}
		if err := decode(f.text("head"), &claim.head); err != nil {
			return nil, Survey{}, err
		}
		claim.Placement, err = placementIn(f)
		if err != nil {
			return nil, Survey{}, err
		}
		claim.Ref, claim.Live, claim.LeaveRoom = claim.head.Ref, claim.head.Live, claim.head.LeaveRoom
		claims[i] = claim
	}
	return claims, survey, nil
}

// about adds to a script's arguments those that name the claim.
func (m *Member) about(claim *Claim, named args) args {
	named["ref"], named["worker"], named["token"] = claim.Ref, m.id, claim.Token
	return named
}

// Job returns the claimed job, fetching it if it was too large to come with the claim. Even with an
// error, the job has its id and sandbox.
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

// Why [Member.Start] may refuse a job.
var (
	ErrCancelled = errors.New("the job was cancelled, or handed on")
	ErrMisplaced = errors.New("the job's session is not running on this worker")
)

// Start records that a job with side effects is about to run, in the given epoch of its session if
// it has one. After an error the job must not run.
func (m *Member) Start(ctx context.Context, claim *Claim, epoch int64) error {
	outcome, err := m.store.run(ctx, startScript, m.about(claim, args{"epoch": epoch})).Text()
	switch outcome {
	case "cancelled":
		return ErrCancelled
	case "misplaced":
		return ErrMisplaced
	}
	return err
}

// Release gives up a job, which is requeued or marked lost as if its worker had died. started says
// whether its program began.
func (m *Member) Release(ctx context.Context, claim *Claim, why string, started bool) error {
	return m.store.run(ctx, releaseScript, m.about(claim, args{"why": why, "started": started})).Err()
}

// Pass requeues a job that this worker cannot run, for a worker that has the sandbox revision that it
// was routed under. It returns false if the caller must write the result itself.
func (m *Member) Pass(ctx context.Context, claim *Claim) (bool, error) {
	return m.store.run(ctx, passScript, m.about(claim, args{})).Bool()
}
