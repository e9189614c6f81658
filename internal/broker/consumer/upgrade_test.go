package consumer_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

var dumpedKey = regexp.MustCompile(`^(\S+) \((\w+)(, expiring)?\)$`)

// restore fills Redis from a dump that the first release's own scripts wrote. What
// would happen later, such as a deadline, is put an hour from now.
func (r *rig) restore(path string) {
	client, now := r.client(), time.Now()
	at, later := strconv.FormatInt(now.UnixMilli(), 10), now.Add(time.Hour).UnixMilli()
	var key, kind string
	for line := range strings.Lines(string(must(os.ReadFile(path))(r.t))) {
		line = strings.TrimSuffix(line, "\n")
		if found := dumpedKey.FindStringSubmatch(line); found != nil {
			key, kind = found[1], found[2]
			continue
		}
		line = strings.ReplaceAll(strings.Replace(line[2:], "deadline = TIME", fmt.Sprint("deadline = ", later), 1), "TIME", at)
		name, value, _ := strings.Cut(line, " = ")
		if name == "msg" {
			value = must(strconv.Unquote(`"` + strings.ReplaceAll(value, `"`, `\"`) + `"`))(r.t)
		}
		command := map[string][]any{
			"hash": {"HSET", key, name, value}, "list": {"RPUSH", key, line}, "set": {"SADD", key, line},
			"zset": {"ZADD", key, later, line}, "stream": {"XADD", key, "1-1", "stdout", "live"},
		}[kind]
		require.NoError(r.t, client.Do(r.ctx, command...).Err(), line)
	}
}

func TestWhatTheFirstReleaseLeftInRedisIsFinished(t *testing.T) {
	t.Parallel()
	r := rigAt(t, testenv.StartRedis(t).URL, "default")
	r.restore("testdata/format1.txt")
	// Its worker was killed in the middle of a job.
	r.client().ZAdd(r.ctx, r.queue("workers"), redis.Z{Member: "w1"})
	r.client().HSet(r.ctx, r.queue("worker:w1"), "liveness", 1)
	r.worker(&fleettest.Pool{Policies: []jobs.Policy{
		policy(func(p *jobs.Policy) { p.TimeoutSeconds = 2000 })[0], jobs.DefaultPolicy("other"),
	}}, consumer.Config{})

	for _, want := range []struct {
		tenant, id string
		status     jobs.Status
		attempt    int
	}{{"", "done", jobs.Succeeded, 0}, {"", "cancelled", jobs.Cancelled, 1}, {"", "parked", jobs.Succeeded, 1},
		{"t", "running", jobs.Succeeded, 2}, {"t", "waiting", jobs.Succeeded, 1}} {
		result := r.wait(must(r.producer.Attach(r.ctx, want.tenant, want.id))(t))
		assert.Equal(t, []any{want.id, want.status, want.attempt}, []any{result.ID, result.Status, result.Attempt}, result.Error)
	}
	var ids []string
	for _, result := range r.batchResults("", "detached") {
		assert.Equal(t, jobs.Succeeded, result.Status, result.Error)
		ids = append(ids, result.ID)
	}
	assert.Equal(t, []string{"admitted", "stored", "stored"}, ids)
	assert.Equal(t, jobs.Cancelled, must(r.store.Job(r.ctx, store.JobRef("", "saved")))(t).Status)
	assert.Equal(t, "live", string(must(r.store.Output(r.ctx, store.JobRef("t", "running"), ""))(t)[0].Data))
}

func TestAJobWithANewFieldIsStoredWhereAnOldWorkerLeavesIt(t *testing.T) {
	r := newRig(t)
	for id, format := range map[string]string{"plain": "1", "args": "2"} {
		job := jobs.Job{ID: id, Code: "x"}
		if id == "args" {
			job.Args = []string{"-v"}
		}
		r.submit(job)
		assert.Equal(t, format, r.client().HGet(r.ctx, r.queue("job:"+string(store.JobRef("", id))), "v").Val())
	}
	r.worker(&fleettest.Pool{}, consumer.Config{})
	assert.Equal(t, jobs.Succeeded, r.wait(must(r.producer.Attach(r.ctx, "", "args"))(t)).Status)
}
