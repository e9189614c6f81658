package score

import (
	"cmp"
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/api/waiting"
	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/jobs"
)

// batchKey lets a tenant's scores share containers. No stored batch can have this id.
const batchKey = "sandq/score"

// harmless is a completion that cannot break a container.
var harmless = []byte(`"pass"`)

// group is one request's completions. Its problem is in memory only while one of them has a turn.
type group struct {
	*Handler
	caller  admit.Caller
	sandbox string
	// runtime, if set, takes the place of sandbox if it can be built.
	runtime string
	// party gives each group its share of the slots, so that one whose programs hang delays no other.
	party string
	size  int

	// mu guards what follows. It is held while the problem is loaded, which the other completions need too.
	mu       sync.Mutex
	users    int
	problem  *problem
	warnings []string
}

// problem is a loaded request.
type problem struct {
	request *Request
	tests   *eval.Group
	release func()
}

// run asks for one turn at a time, so that a group that waits costs the same whatever its size.
func (g *group) run(ctx context.Context, body *waiting.Body) (any, error) {
	if g.runtime != "" && g.Runtimes(g.runtime) {
		g.sandbox = g.runtime
	}
	rewards := make([]eval.Reward, g.size)
	running, ctx := errgroup.WithContext(ctx)
	for i := range rewards {
		turn, err := g.backlog.Turn(ctx, g.caller, g.sandbox, g.party)
		if err != nil {
			return nil, cmp.Or(running.Wait(), err)
		}
		running.Go(func() error {
			loaded, err := g.load(ctx, body, turn)
			if err != nil {
				turn.End()
				return err
			}
			defer g.unload()
			defer turn.End() // first, so that the next completion may find the problem loaded
			rewards[i], err = loaded.score(ctx, turn, loaded.request.Completions[i])
			return err
		})
	}
	if err := running.Wait(); err != nil {
		return nil, err
	}
	return &Response{Results: rewards, Warnings: g.warnings}, nil
}

func (g *group) load(ctx context.Context, body *waiting.Body, turn *admit.BacklogTurn) (*problem, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.users == 0 {
		data, release, err := body.Load(ctx)
		if err != nil {
			return nil, err
		}
		loaded := &problem{release: release}
		if loaded.request, loaded.tests, err = g.prepare(ctx, data, turn); err != nil {
			release()
			return nil, err
		}
		g.problem, g.warnings = loaded, loaded.tests.Warnings
	}
	g.users++
	return g.problem, nil
}

func (g *group) prepare(ctx context.Context, data []byte, turn *admit.BacklogTurn) (*Request, *eval.Group, error) {
	request, row, err := parse(data)
	if err == nil {
		err = request.fits(turn.Policy())
	}
	if err != nil {
		return nil, nil, err
	}
	scorer := eval.Scorer{
		Settings: request.settings(g.sandbox), Policy: *turn.Policy(), Run: (&runner{turn: turn}).run,
		Cache: g.references, Tenant: g.caller.Tenant, AcceptImage: request.AcceptImage,
	}
	tests, err := scorer.Group(ctx, row)
	return request, tests, err
}

func (g *group) unload() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.users--
	if g.users == 0 {
		g.problem.release()
		g.problem = nil
	}
}

// score fails a completion that keeps breaking its container or its checker, which would otherwise
// spare itself a low reward. It is blamed only if a harmless one gets a verdict between its tries.
func (p *problem) score(ctx context.Context, turn *admit.BacklogTurn, completion []byte) (eval.Reward, error) {
	try := func(completion []byte) (_ eval.Reward, broke bool, _ error) {
		r := &runner{turn: turn}
		reward, err := p.tests.Score(ctx, completion, r.run)
		return reward, r.broke && reward.Reward == nil, err
	}
	reward, broke, err := try(completion)
	if err != nil || !broke {
		return reward, err
	}
	control, _, err := try(harmless)
	if err != nil || control.Reward == nil {
		return reward, err
	}
	reward, broke, err = try(completion)
	if broke {
		reward = eval.Reward{
			Passed: new(false), Reward: new(0.0), Outcome: judge.RuntimeError, Isolated: control.Isolated,
			Reason: "the program broke its container or its checker in every run",
		}
	}
	return reward, err
}

// runner runs the jobs of one turn.
type runner struct {
	turn *admit.BacklogTurn
	// broke is set once a job has started, and ended in an error despite its retries.
	broke bool
}

func (r *runner) run(ctx context.Context, job jobs.Job) (jobs.Result, error) {
	result, err := r.turn.Run(ctx, func(policy *jobs.Policy) (jobs.Job, error) {
		job.Scope, job.Batch = jobs.ScopeExecution, ""
		if policy.Allows(jobs.ScopeBatch) {
			job.Scope, job.Batch = jobs.ScopeBatch, batchKey
		}
		return job, nil
	})
	r.broke = r.broke || result.Started && result.Status == jobs.Error
	return result, err
}
