package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func listen(t *testing.T) (*Server, testenv.Client) {
	address := testenv.FreeAddr(t)
	s, err := Listen(t.Context(), Flags{address}, "test", []string{"default"}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s, testenv.Client{URL: "http://" + address}
}

func openStore(t *testing.T) *store.Store {
	st, err := store.Open(t.Context(), store.Options{URL: testenv.StartRedis(t).URL})
	require.NoError(t, err)
	t.Cleanup(func() { _ = st.Close() })
	return st
}

func scrapeHas(t *testing.T, client testenv.Client, lines ...string) (scrape string) {
	t.Helper()
	testenv.Eventually(t, func(c *assert.CollectT) {
		_, scrape = client.Call(http.MethodGet, "/metrics", "")
		for _, line := range lines {
			assert.Contains(c, scrape, "\n"+line+"\n")
		}
	})
	return scrape
}

func TestAWorkerIsAliveButUnreadyWhileItStartsOrDockerIsDown(t *testing.T) {
	s, client := listen(t)
	client.Await(t, "/healthz", http.StatusOK)
	assert.Contains(t, client.Await(t, "/readyz", http.StatusServiceUnavailable), "starting")
	scrapeHas(t, client, "sandq_worker_ready 0")

	s.Attach(Sources{new(fleettest.Pool).Stats, openStore(t), func() error { return errors.New("no Docker at tcp://me:secret@example.com") }})
	client.Await(t, "/healthz", http.StatusOK)
	assert.Equal(t, "no Docker at tcp://xxxxx@example.com\n", client.Await(t, "/readyz", http.StatusServiceUnavailable))
}

func TestAnAddressThatCannotBeUsedNamesTheFlag(t *testing.T) {
	_, err := Listen(t.Context(), Flags{"9464"}, "test", nil, slog.New(slog.DiscardHandler))
	assert.ErrorContains(t, err, "--metrics-listen")
}

func TestOnlyJobsThatRanHaveARunTime(t *testing.T) {
	s, client := listen(t)
	job := &jobs.Job{Sandbox: "default"}
	ran, expired := jobs.Unrun(job, jobs.Succeeded, ""), jobs.Unrun(job, jobs.Expired, "")
	ran.Started, ran.Attempt, ran.Timing, ran.Usage.CPUMS = true, 2, jobs.Timing{QueueMS: 500, StartupMS: 250, RunMS: 1500}, -1
	expired.Timing.QueueMS = 2000
	s.Observe(ran)
	s.Observe(expired)
	scrapeHas(t, client,
		`sandq_jobs_total{sandbox="default",status="expired"} 1`, `sandq_jobs_total{sandbox="default",status="lost"} 0`,
		`sandq_job_queue_seconds_sum{sandbox="default"} 2.5`, `sandq_job_startup_seconds_sum{sandbox="default"} 0.25`,
		`sandq_job_run_seconds_sum{sandbox="default"} 1.5`, `sandq_job_run_seconds_count{sandbox="default"} 1`,
		`sandq_jobs_retried_total{sandbox="default"} 1`, `sandq_job_cpu_seconds_total{sandbox="default"} 0`)
}

// fullPool has one slot, which is in use.
type fullPool struct{ *fleettest.Pool }

func (fullPool) Stats() pool.Stats { return pool.Stats{Slots: 1, Busy: 1} }

func TestDemandCountsBatchesAndNoCallersNameBecomesALabel(t *testing.T) {
	s, client := listen(t)
	st := openStore(t)
	stuck := fullPool{&fleettest.Pool{During: func(ctx context.Context, _ jobs.Job, _ pool.Options) error {
		<-ctx.Done()
		return nil
	}}}
	worker := consumer.New(st, stuck, consumer.Config{})
	s.Attach(Sources{stuck.Stats, st, worker.Ready})
	ended := make(chan error)
	go func() { ended <- worker.Run(t.Context()) }()
	defer func() {
		worker.Abort()
		assert.NoError(t, <-ended)
	}()
	client.Await(t, "/readyz", http.StatusOK)

	var entries []*store.Entry
	for i, name := range []string{"default", "default", "default", "invented-1", "invented-2"} {
		job := jobs.Job{ID: fmt.Sprint("invented-", i), Tenant: "invented", Sandbox: name, Code: "pass"}
		entry, err := store.NewEntry(job, false)
		require.NoError(t, err)
		entries = append(entries, entry)
		s.Observe(jobs.Unrun(&job, jobs.Rejected, ""))
	}
	_, err := st.Submit(t.Context(), store.Submission{}, entries)
	require.NoError(t, err)
	for name, count := range map[string]int{"default": 100, "invented-3": 7} {
		_, err = st.ReportBatch(t.Context(), store.Progress{ID: name, Sandbox: name, Unadmitted: count})
		require.NoError(t, err)
	}
	scrape := scrapeHas(t, client,
		`sandq_fleet_demand_slots 103`, `sandq_fleet_workers{state="ready"} 1`,
		`sandq_queue_waiting_jobs{sandbox="default"} 2`, `sandq_queue_depth{priority="normal",sandbox="default"} 2`,
		`sandq_queue_waiting_jobs{sandbox="(unserved)"} 2`, `sandq_queue_unadmitted_jobs{sandbox="(unserved)"} 7`,
		`sandq_jobs_total{sandbox="(unserved)",status="rejected"} 2`)
	assert.NotContains(t, scrape, "invented")
}

// poolWith reports the same figures all the time.
type poolWith struct {
	*fleettest.Pool
	stats pool.Stats
}

func (p poolWith) Stats() pool.Stats { return p.stats }

func TestSessionsAreDemandForTheShareOfAWorkerThatTheyTake(t *testing.T) {
	s, client := listen(t)
	st := openStore(t)
	s.Attach(Sources{new(fleettest.Pool).Stats, st, func() error { return nil }})
	sessions := func(count, room int) map[string]pool.SandboxStats {
		return map[string]pool.SandboxStats{"default": {Sessions: count, Leased: count, Room: room, MaxScopes: 16}}
	}
	total := 0.0
	for _, added := range []struct {
		demand float64
		stats  pool.Stats
	}{
		{0.5, pool.Stats{Sandboxes: sessions(1, 15)}},
		{3, pool.Stats{Sandboxes: sessions(1, 15), Busy: 3}},
		{6, pool.Stats{Sandboxes: sessions(1, 15), MemoryLeased: 3 << 30, MemoryAllowance: 4 << 30}},
		{8, pool.Stats{Sandboxes: sessions(2, 0)}},
	} {
		added.stats.Slots = 8
		worker := consumer.New(st, poolWith{new(fleettest.Pool), added.stats}, consumer.Config{})
		ended := make(chan error)
		go func() { ended <- worker.Run(t.Context()) }()
		defer func() {
			worker.Abort()
			assert.NoError(t, <-ended)
		}()
		total += added.demand
		scrapeHas(t, client, fmt.Sprint("sandq_fleet_demand_slots ", total))
	}
}
