package store

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

var update = flag.Bool("update", false, "rewrite testdata/records.txt")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Later releases must read these records, so a change here needs a new Format, and a fixture of the old one.
func TestTheStoredRecordsAreUnchanged(t *testing.T) {
	ctx := t.Context()
	s, err := Open(ctx, Options{URL: testenv.StartRedis(t).URL})
	require.NoError(t, err)
	defer func() { _ = s.Close() }()
	submit := func(job jobs.Job) fleet.Ref {
		entry, err := NewEntry(job, job.Tenant != "")
		require.NoError(t, err)
		_, err = s.Submit(ctx, Submission{Watcher: "producer"}, []*Entry{entry})
		require.NoError(t, err)
		return entry.Ref()
	}
	member := s.Member(Membership{
		ID: "w1", Deployment: "d1", Interval: time.Hour, Liveness: time.Hour,
		Offers: []fleet.Offer{{Policy: jobs.DefaultPolicy("default"), MaxScopes: 8}},
	})
	require.NoError(t, member.Join(ctx, &fleet.Worker{ID: "w1", State: fleet.Ready, Slots: 1, Started: time.Unix(1e9, 0).UTC(), Sandboxes: []string{"default"}}, ""))

	session := jobs.Job{
		ID: "running", Tenant: "t", Code: "x", Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "a", User: "u", Session: "s"},
		TimeoutSeconds: 1000.5, Retries: 1, Metadata: []byte(`{"m": 1}`),
	}
	queue := s.key("default", "normal")
	tasks := []Task{{queue, string(submit(jobs.Job{ID: "done", Code: "x"}))}, {queue, string(submit(session))}}
	claims, _, err := member.Claim(ctx, tasks, 1, fleet.Ready, 0)
	require.NoError(t, err)
	_, err = member.Finish(ctx, claims[0], &jobs.Result{ID: "done", Outcome: jobs.Outcome{Status: jobs.Succeeded}})
	require.NoError(t, err)
	session.Sandbox = "default"
	record := claims[1].Placement.Record.Next(&session, claims[1].Placement.Now)
	record.State, session.Sandbox = sessions.Running, ""
	_, err = member.Report(ctx, []sessions.Record{record})
	require.NoError(t, err)
	require.NoError(t, member.Start(ctx, claims[1], record.Epoch))
	s.client.HDel(ctx, s.key("state"), "run") // it is random
	require.NoError(t, member.AppendOutput(ctx, claims[1], 0, []jobs.Chunk{{Stream: "stdout", Data: []byte("live")}}))
	spent := fleet.Spent{Jobs: 1, CPUSeconds: 0.5, MemoryByteSeconds: 1024}
	require.NoError(t, member.Spend(ctx, 0, fleet.Spending{"t": spent}))
	session.ID = "waiting"
	submit(session)
	submit(jobs.Job{ID: "parked", Code: "x", Sandbox: "other"})
	require.NoError(t, s.Cancel(ctx, submit(jobs.Job{ID: "cancelled", Code: "x"})))
	saved := submit(jobs.Job{ID: "saved", Code: "x"})
	require.NoError(t, s.Cancel(ctx, saved))
	require.NoError(t, s.Shrink(ctx, []fleet.Ref{saved}))
	_, err = s.ReportBatch(ctx, Progress{ID: "attached", Sandbox: "default", Unadmitted: 5})
	require.NoError(t, err)
	upload, err := s.CreateBatch(ctx, NewBatch{ID: "detached"})
	require.NoError(t, err)
	upload.nonce = "upload"
	s.client.HSet(ctx, s.key("batch", string(upload.ref)), "detached", upload.nonce)
	for _, id := range []string{"admitted", "stored", "stored"} {
		require.NoError(t, upload.Add(ctx, jobs.Job{ID: id, Code: "x"}))
	}
	require.NoError(t, upload.Seal(ctx))
	drives, err := member.Drives(ctx)
	require.NoError(t, err)
	_, err = drives[0].Take(ctx, -1)
	require.NoError(t, err)
	_, err = drives[0].Submit(ctx, "w1", 0, 0)
	require.NoError(t, err)

	got := regexp.MustCompile(`usage:\d+`).ReplaceAllString(dump(t, s), "usage:DAY")
	if *update {
		require.NoError(t, os.WriteFile("testdata/records.txt", []byte(got), 0o600))
	}
	want, err := os.ReadFile("testdata/records.txt")
	require.NoError(t, err)
	assert.Equal(t, string(want), got)
}

var (
	instant  = regexp.MustCompile(`\b\d{13}(\d{3}|\.\d+)?\b`)
	duration = regexp.MustCompile(`("(?:queue|total)_ms":)[\d.e-]+`)
)

// dump prints every key, without what depends on the time.
func dump(t *testing.T, s *Store) string {
	var out strings.Builder
	ctx := t.Context()
	for _, key := range slices.Sorted(slices.Values(s.client.Keys(ctx, "*").Val())) {
		if strings.HasPrefix(key, s.key("stats")) || !strings.HasPrefix(key, s.prefix) {
			continue
		}
		var lines []string
		kind := s.client.Type(ctx, key).Val()
		switch kind {
		case "hash":
			f := s.client.HGetAll(ctx, key).Val()
			for _, name := range slices.Sorted(maps.Keys(f)) {
				lines = append(lines, name+" = "+canonical(f[name]))
			}
		case "list":
			for _, item := range s.client.LRange(ctx, key, 0, -1).Val() {
				lines = append(lines, canonical(item))
			}
		case "string":
			lines = []string{s.client.Get(ctx, key).Val()}
		case "set":
			lines = slices.Sorted(slices.Values(s.client.SMembers(ctx, key).Val()))
		case "zset":
			lines = slices.Sorted(slices.Values(s.client.ZRange(ctx, key, 0, -1).Val()))
		default:
			lines = []string{fmt.Sprint(s.client.XRange(ctx, key, "-", "+").Val()[0].Values)}
		}
		if s.client.TTL(ctx, key).Val() > 0 {
			kind += ", expiring"
		}
		fmt.Fprintf(&out, "%s (%s)\n  %s\n", key, kind, strings.Join(lines, "\n  "))
	}
	return duration.ReplaceAllString(instant.ReplaceAllString(out.String(), "TIME"), "${1}0")
}

// canonical sorts an object's members, which Lua writes in any order.
func canonical(text string) string {
	var object map[string]any
	if decode(text, &object) == nil {
		return string(encode(object))
	}
	return strings.ReplaceAll(strings.Trim(fmt.Sprintf("%+q", text), `"`), `\"`, `"`)
}

func TestRefsKeepTenantsApart(t *testing.T) {
	refs := []fleet.Ref{fleet.JobRef("", "ab"), fleet.JobRef("a", "b"), fleet.JobRef("ab", ""), batchRef("a", "b"), fleet.JobRef("", "1:ab")}
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(refs))), len(refs))
}

func TestPercentilesRoundUpToAStep(t *testing.T) {
	steps := map[int]int{0: 50, 8: 45, 40: 5}
	assert.Equal(t, []float64{1, 4, 1024}, []float64{percentile(steps, 100, 50), percentile(steps, 100, 95), percentile(steps, 100, 99)})
}

func FuzzNotice(f *testing.F) {
	f.Add("w")
	f.Add("r" + string(fleet.JobRef("", "a")) + "{}")
	f.Fuzz(func(t *testing.T, text string) {
		if notice, ok := parseNotice(text); ok {
			assert.Equal(t, text, string([]byte{byte(notice.Kind)})+string(notice.Ref)+notice.Text)
		}
	})
}
