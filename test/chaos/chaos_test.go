package chaos

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

var (
	seed           = flag.Uint64("seed", 1, "chooses the jobs and the order of the faults")
	jobCount       = flag.Int("jobs", defaultJobs, "how many jobs to run")
	cycles         = flag.Int("cycles", defaultCycles, "how often each fault strikes")
	operationCount = flag.Int("operations", defaultOperations, "how many operations to make on sessions")
	onlyFaults     = flag.String("only", "", "strike only with the faults whose names contain this")
	secondEngine   = flag.String("second-engine", "oci", "under SANDQ_ENGINE=oci, the sessions' other engine: oci or docker")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// newJob prints its number, which is also its id.
func newJob(n int, random *rand.Rand) jobs.Job {
	job := jobs.Job{ID: strconv.Itoa(n), Scope: jobs.ScopeBatch, Batch: "chaos", Priority: jobs.Priorities()[random.IntN(3)]}
	// A job that needs a container of its own takes as long as a hundred others.
	kind, rare := random.IntN(100), max(200, *jobCount/50)
	switch {
	case n%rare == 0:
		job.Sandbox, job.Scope, job.Identity = "wired", jobs.ScopeSession, jobs.Identity{Agent: "a", User: "u", Session: "wired"}
	case n%(rare/2) == rare/4:
		job.Scope = jobs.ScopeExecution
	case kind < 25:
		job.Sandbox, job.Scope = "effects", jobs.ScopeSession
		job.Identity = jobs.Identity{Agent: "a", User: "u", Session: strconv.Itoa(random.IntN(4))}
	case kind < 45:
		job.Sandbox = "effects"
	}
	// The pause lets faults catch jobs that have left their mark.
	mark, pause := "with open('/workspace/marks', 'a') as marks: marks.write('%d\\n')\n", []float64{0, 0, 0.02, 0.1}[random.IntN(4)]
	job.Code = fmt.Sprintf("import time; time.sleep(%g); print(%d)", pause, n)
	if random.IntN(*jobCount) > 10_000 { // a long run is mostly of jobs that cost little
		job.Language, job.Code, mark = "sh", fmt.Sprint("echo ", n), "echo %d >>/workspace/marks\n"
	}
	if job.Sandbox == "effects" {
		job.Code = fmt.Sprintf(mark, n) + job.Code
	}
	return job
}

func TestEveryJobGetsOneResultWhateverFails(t *testing.T) {
	testenv.Heavy(t, "a fleet that fails and recovers many times")
	t.Parallel()
	d, random := deploy(t, 3, jobSandboxes), rand.New(rand.NewPCG(*seed, 0))
	schedule, forJobs := shuffled(jobFaults, random), rand.New(rand.NewPCG(*seed, 1))

	// Each fault has its share of the jobs, and strikes when a quarter of them are done.
	var fates []fate
	var previous []jobs.Result
	written := map[time.Time]int{}
	for round, fault := range schedule {
		first, end := len(fates), (round+1)**jobCount/len(schedule)
		list, results := make([]jobs.Job, end-first), make([]jobs.Result, end-first)
		for i := range list {
			list[i] = newJob(first+i, forJobs)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 2*patience+time.Duration(len(list))*time.Second/25)
		finished, fed := make(chan struct{}, len(list)), make(chan error, 1)
		go func() { fed <- d.feed(ctx, list, results, finished) }()
		for range (end - first) / 4 {
			select {
			case <-finished:
			case <-ctx.Done():
			}
		}
		t.Logf("%s, seed %d, job %d: %s", time.Now().Format(time.TimeOnly), *seed, first+(end-first)/4, fault.name)
		fault.strike(d, random.IntN(len(d.workers)), random)
		require.NoError(t, <-fed)
		cancel()
		for i := range list {
			fates = append(fates, d.checkResult(&list[i], &results[i]))
		}
		// A long run outlasts Redis's results and counts. A round later, a second result has had time to come.
		d.compareStored(previous)
		d.countWritten(written)
		previous = results
	}

	d.compareStored(previous)
	d.countWritten(written)
	d.checkCounts(fates, len(schedule), written)
	d.checkMarks(fates)
	d.checkNothingIsLeft()
}

// fate is the little that is kept of each job until the end: a million whole results would slow the run.
type fate struct {
	status                        jobs.Status
	session                       string
	leavesMark, started, repeated bool
}

func (d *deployment) checkResult(job *jobs.Job, result *jobs.Result) fate {
	if result.Status == jobs.Lost || result.Status == jobs.Error {
		d.t.Logf("job %s: %s: %s", job.ID, result.Status, result.Error)
	} else {
		assert.Equal(d.t, []any{jobs.Succeeded, job.ID + "\n"}, []any{result.Status, result.Stdout}, "job %s: %s %s", job.ID, result.Error, result.Stderr)
	}
	return fate{result.Status, job.Identity.Session, job.Sandbox == "effects", result.Started, result.Attempt > 1}
}

// feed submits in order, through a window.
func (d *deployment) feed(ctx context.Context, list []jobs.Job, results []jobs.Result, finished chan<- struct{}) error {
	var waiters errgroup.Group
	waiters.SetLimit(48)
	for i, job := range list {
		ticket, err := d.client.Submit(ctx, job)
		if err != nil {
			return err
		}
		waiters.Go(func() (err error) {
			results[i], err = ticket.Wait(ctx)
			finished <- struct{}{}
			return err
		})
	}
	return waiters.Wait()
}

// compareStored checks that Redis has the results that the client got, and then frees them.
func (d *deployment) compareStored(results []jobs.Result) {
	var readers errgroup.Group
	readers.SetLimit(16)
	refs := make([]fleet.Ref, len(results))
	for i, result := range results {
		refs[i] = fleet.JobRef("", result.ID)
		readers.Go(func() error {
			stored, err := d.store.Job(d.t.Context(), refs[i])
			assert.Equal(d.t, &result, stored.Result, "job %s has had a second result", result.ID)
			return err
		})
	}
	require.NoError(d.t, readers.Wait())
	require.NoError(d.t, d.store.Shrink(d.t.Context(), refs))
}

// countWritten updates how many results Redis has written in each interval.
func (d *deployment) countWritten(written map[time.Time]int) {
	samples, err := d.store.Samples(d.t.Context(), store.StatsHistory/2)
	require.NoError(d.t, err)
	for _, sample := range samples {
		written[sample.Start] = sample.Jobs
	}
}

func (d *deployment) checkCounts(fates []fate, faults int, written map[time.Time]int) {
	t, counts, repeated := d.t, map[jobs.Status]int{}, 0
	for _, job := range fates {
		counts[job.status]++
		if job.repeated {
			repeated++
		}
	}
	t.Logf("%v; %d ran again", counts, repeated)
	assert.LessOrEqual(t, counts[jobs.Lost]+counts[jobs.Error], 4*faults, "a fault costs at most the jobs that it catches running")

	total := 0
	for _, count := range written {
		total += count
	}
	assert.Equal(t, *jobCount, total, "results written")
}

func (d *deployment) checkMarks(fates []fate) {
	t := d.t
	marks, err := os.ReadFile(filepath.Join(d.workspace, "marks"))
	require.NoError(t, err)
	runs, sessions := map[int]int{}, map[string][]int{}
	for mark := range strings.FieldsSeq(string(marks)) {
		n, err := strconv.Atoi(mark)
		require.NoError(t, err)
		runs[n]++
		// A paused worker may get to a job that it has started only after that is declared lost.
		if session := fates[n].session; session != "" && fates[n].status != jobs.Lost {
			sessions[session] = append(sessions[session], n)
		}
	}
	for n, job := range fates {
		switch {
		case !job.leavesMark:
		case job.status == jobs.Succeeded:
			assert.Equal(t, 1, runs[n], "runs of job %d", n)
		case !job.started:
			assert.Zero(t, runs[n], "job %d ran, and says that it did not", n)
		default:
			assert.LessOrEqual(t, runs[n], 1, "runs of job %d", n)
		}
	}
	assert.NotEmpty(t, sessions)
	for session, order := range sessions {
		assert.True(t, slices.IsSorted(order), "session %s ran as %v", session, order)
	}
}

// closeInherited ends the sessions that a drain has handed over, whose containers still name their first worker.
func (d *deployment) closeInherited(living []string) {
	sessions, err := d.store.Sessions(d.t.Context())
	require.NoError(d.t, err)
	for _, object := range testenv.Objects(d.t, d.instance) {
		for _, session := range sessions {
			if session.Container == object.ID && slices.Contains(living, session.Worker) && !slices.Contains(living, object.Worker) {
				d.t.Logf("closing session %s, which %s handed over", session.Identity.Session, object.Worker)
				require.NoError(d.t, d.store.CloseSession(d.t.Context(), session.Key))
			}
		}
	}
}

func (d *deployment) checkNothingIsLeft() {
	t, living := d.t, d.settle()
	d.closeInherited(living)
	d.eventually("dead workers' containers and networks are removed", func(context.Context) bool {
		return !slices.ContainsFunc(d.owners(), func(owner string) bool { return !slices.Contains(living, owner) })
	})
	// Each hands its sessions to the others, and the last one ends them.
	for i, worker := range d.workers {
		d.signal(i, syscall.SIGTERM)
		assert.NoError(t, worker.Wait())
		d.workers[i] = nil
	}
	assert.Empty(t, d.owners())

	client, ctx := d.store.NewClient(), t.Context()
	defer func() { _ = client.Close() }()
	state := "sandq:" + d.instance + ":state"
	for _, key := range client.Keys(ctx, "sandq:*").Val() {
		if client.TTL(ctx, key).Val() == -1 {
			assert.Equal(t, state, key, "a key that never expires")
		}
	}
	// asynq keeps a killed worker's tasks for a minute or two, but no others.
	inspector, tasks := asynq.NewInspectorFromRedisClient(client), 0
	queues, err := inspector.Queues()
	require.NoError(t, err)
	for _, queue := range queues {
		info, err := inspector.GetQueueInfo(queue)
		require.NoError(t, err)
		tasks += info.Size
	}
	assert.Less(t, tasks, 100, "tasks left in asynq")
	assert.Equal(t, []any{nil, nil}, client.HMGet(ctx, state, "jobs", "bytes").Val(), "still counted as unfinished")
}

func TestAKilledWorkersJobIsTakenOverWithinTenSeconds(t *testing.T) {
	t.Parallel()
	d := deploy(t, 1, jobSandboxes)
	_, err := d.client.Submit(t.Context(), jobs.Job{ID: "long", Language: "sh", Code: "sleep 600"})
	require.NoError(t, err)
	holder := func(ctx context.Context) string {
		job, _ := d.store.Job(ctx, fleet.JobRef("", "long"))
		return job.Worker
	}
	d.eventually("it has a container", func(context.Context) bool { return len(d.owners()) > 0 })
	first := holder(t.Context())
	d.workers = append(d.workers, nil)
	d.start(1)
	d.settle()

	killed := time.Now()
	d.kill(0)
	d.eventually("it is taken over", func(ctx context.Context) bool { return !slices.Contains([]string{first, ""}, holder(ctx)) })
	t.Log("taken over after", time.Since(killed))
	assert.Less(t, time.Since(killed), 10*time.Second)
	d.eventually("the first container is gone", func(context.Context) bool { return !slices.Contains(d.owners(), first) })
	require.NoError(t, d.store.Cancel(t.Context(), fleet.JobRef("", "long")))
}
