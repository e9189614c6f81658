package consumer_test

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// These tests mostly wait, so more of them run at once than there are cores. -parallel overrides it.
	_ = flag.Set("test.parallel", "4")
	goleak.VerifyTestMain(m)
}

const (
	patience = 40 * time.Second
	// quick makes a worker dead after 1.5 s, and never is for tests that must not be helped by a heartbeat.
	quick = 300 * time.Millisecond
	never = time.Hour
)

// rig is a Redis of the test's own, and a producer.
type rig struct {
	t        *testing.T
	ctx      context.Context
	redis    *testenv.Redis
	url      string
	instance string
	store    *store.Store
	producer *producer.Producer
}

func newRig(t *testing.T, redisArgs ...string) *rig {
	t.Parallel()
	redis := testenv.StartRedis(t, redisArgs...)
	r := rigAt(t, redis.URL, testenv.UniqueName())
	r.redis = redis
	return r
}

func rigAt(t *testing.T, url, instance string) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 4*patience)
	t.Cleanup(cancel)
	r := &rig{t: t, ctx: ctx, url: url, instance: instance}
	r.store = r.open(url)
	r.producer = r.newProducer(r.store)
	return r
}

func (r *rig) open(url string) *store.Store {
	st, err := store.Open(r.ctx, store.Options{URL: url, Instance: r.instance})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, st.Close()) })
	return st
}

func (r *rig) newProducer(st *store.Store) *producer.Producer {
	p, err := producer.New(r.ctx, st)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, p.Close()) })
	return p
}

func (r *rig) proxy() *loopback.Proxy { return testenv.StartProxy(r.t, r.redis.Addr) }

type worker struct {
	*consumer.Worker
	id string
	// network is the worker's own way to Redis, if the rig started that.
	network *loopback.Proxy
	drain   context.CancelFunc
	stopped chan struct{}
}

// worker returns once the worker has joined. The default interval is long
// enough that a loaded machine does not kill it.
func (r *rig) worker(p consumer.Pool, config consumer.Config) *worker {
	if config.ID == "" {
		config.ID = consumer.NewID()
	}
	w, url := &worker{id: config.ID, stopped: make(chan struct{})}, r.url
	if r.redis != nil {
		w.network = r.proxy()
		url = "redis://" + w.network.Addr
	}
	w.Worker = consumer.New(r.open(url), p, config)
	var ctx context.Context
	ctx, w.drain = context.WithCancel(context.Background())
	go func() {
		defer close(w.stopped)
		assert.NoError(r.t, w.Run(ctx))
	}()
	r.t.Cleanup(func() {
		if w.network != nil {
			w.network.Heal()
		}
		w.Abort()
		<-w.stopped
	})
	r.eventually("the worker joins", func() bool { return w.Ready() == nil })
	return w
}

func (r *rig) submit(job jobs.Job) *producer.Ticket {
	r.t.Helper()
	return must(r.producer.Submit(r.ctx, job, producer.Options{}))(r.t)
}

func (r *rig) wait(ticket *producer.Ticket) jobs.Result {
	r.t.Helper()
	return must(ticket.Wait(r.ctx))(r.t)
}

func (r *rig) run(job jobs.Job) jobs.Result {
	r.t.Helper()
	return r.wait(r.submit(job))
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	require.Eventually(r.t, holds, patience, 5*time.Millisecond, what)
}

func (r *rig) client() *redis.Client {
	client := r.store.NewClient()
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (r *rig) inspector() *asynq.Inspector { return asynq.NewInspectorFromRedisClient(r.client()) }

func (r *rig) queue(rest string) string { return "sandq:" + r.instance + ":" + rest }

// permanentKeys lists the keys that will never expire, without the instance's prefix.
// It leaves out asynq's list of queues and its count for each, which it never deletes.
func (r *rig) permanentKeys() (keys []string) {
	client := r.client()
	for _, key := range client.Keys(r.ctx, "*").Val() {
		if client.TTL(r.ctx, key).Val() == -1 && key != "asynq:queues" && !strings.HasSuffix(key, "}:processed") {
			keys = append(keys, strings.TrimPrefix(key, r.queue("")))
		}
	}
	return keys
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func inSession(session, code string) jobs.Job {
	return jobs.Job{Code: code, Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "a", User: "u", Session: session}}
}

func numbered(count int, job jobs.Job) []jobs.Job {
	list := make([]jobs.Job, count)
	for i := range list {
		list[i] = job
		list[i].Code = fmt.Sprint(job.Code, i)
	}
	return list
}

func policy(change func(*jobs.Policy)) []jobs.Policy {
	p := jobs.DefaultPolicy(jobs.DefaultSandbox)
	change(&p)
	return []jobs.Policy{p}
}

func withSideEffects() []jobs.Policy { return policy(func(p *jobs.Policy) { p.SideEffects = true }) }

// stage records the jobs that run, and holds those whose code starts with "hold".
type stage struct {
	held    chan string
	release func()
	open    chan struct{}

	mu  sync.Mutex
	ran []string
}

func newStage() *stage {
	s := &stage{held: make(chan string, 1000), open: make(chan struct{})}
	s.release = sync.OnceFunc(func() { close(s.open) })
	return s
}

func (s *stage) play(ctx context.Context, job jobs.Job, _ pool.Options) error {
	s.mu.Lock()
	s.ran = append(s.ran, job.Code)
	s.mu.Unlock()
	if strings.HasPrefix(job.Code, "hold") {
		s.held <- job.Code
		select {
		case <-s.open:
		case <-ctx.Done():
		}
	}
	return nil
}

func (s *stage) order() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string(nil), s.ran...)
}
