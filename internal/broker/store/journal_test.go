package store_test

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

// journalHost is a host whose workers share a journal.
type journalHost struct {
	t           *testing.T
	url, folder string
}

func (h journalHost) start(id string) (*store.Store, *store.Member) {
	t, ctx := h.t, h.t.Context()
	st, err := store.Open(ctx, store.Options{URL: h.url, StateDir: h.folder})
	require.NoError(t, err)
	t.Cleanup(func() { _ = st.Close() })
	deployment, err := st.Deployment(ctx)
	require.NoError(t, err)
	member := st.Member(store.Membership{
		ID: id, Deployment: deployment, Interval: time.Hour, Liveness: time.Hour,
		Offers: []fleet.Offer{{Policy: jobs.DefaultPolicy("default"), Engine: "engine"}},
	})
	require.NoError(t, member.Recall(ctx))
	require.NoError(t, member.Join(ctx, &fleet.Worker{ID: id, State: fleet.Ready}, ""))
	return st, member
}

func leased(key string, left time.Duration) sessions.Record {
	return sessions.Record{
		Stamp: sessions.Stamp{Epoch: 7}, Key: key, Sandbox: "default", Scope: jobs.ScopeSession, State: sessions.Running,
		Container: "of-" + key, Engine: "engine", GraceMS: 1000, Lease: &jobs.LeaseInfo{Expires: time.Now().Add(left)},
	}
}

func TestTheNextWorkerOnAHostRecallsWhatRedisForgotOfADeadOne(t *testing.T) {
	t.Parallel()
	ctx, host := t.Context(), journalHost{t, testenv.StartRedis(t).URL, t.TempDir()}
	st, first := host.start("first")
	client := st.NewClient()
	defer func() { _ = client.Close() }()
	closed, evictable := leased("closed", time.Hour), leased("evictable", time.Hour)
	evictable.Lease, evictable.GraceMS = nil, 0
	_, err := first.Report(ctx, []sessions.Record{leased("kept", time.Hour), leased("over", -time.Hour), closed, evictable})
	require.NoError(t, err)
	closed.End(sessions.ByClose)
	_, err = first.Report(ctx, []sessions.Record{closed})
	require.NoError(t, err)

	_, second := host.start("second")
	left, err := second.Take(ctx, nil)
	require.NoError(t, err)
	assert.Empty(t, left.Sessions, "while Redis remembers, a living worker keeps its sessions")

	require.NoError(t, client.FlushAll(ctx).Err())
	again, third := host.start("third")
	left, err = third.Take(ctx, nil)
	require.NoError(t, err)
	require.Len(t, left.Sessions, 1)
	assert.Equal(t, "of-kept", left.Sessions[0].Container)
	before, _ := st.Deployment(ctx)
	after, _ := again.Deployment(ctx)
	assert.Equal(t, before, after, "the containers' labels name it")
	entries, _ := filepath.Glob(filepath.Join(host.folder, "*", "*.json"))
	require.Len(t, entries, 1)

	require.NoError(t, client.FlushAll(ctx).Err())
	journalHost{t, host.url, t.TempDir()}.start("stranger")
	_, fourth := host.start("fourth")
	left, err = fourth.Take(ctx, nil)
	require.NoError(t, err)
	assert.Empty(t, left.Sessions, "another deployment at that address gets none of them")
}

func TestSavedFilesAreRecalledUntilTheyHaveBeenDeleted(t *testing.T) {
	t.Parallel()
	ctx, host := t.Context(), journalHost{t, testenv.StartRedis(t).URL, t.TempDir()}
	st, first := host.start("first")
	client := st.NewClient()
	defer func() { _ = client.Close() }()
	records := []sessions.Record{leased("kept", time.Hour), leased("over", -time.Hour)}
	for i := range records {
		records[i].Tenant = "a/b"
		records[i].Save("files-" + records[i].Key)
	}
	records[0].Pause(time.Now(), time.Hour)
	_, err := first.Report(ctx, records)
	require.NoError(t, err)

	require.NoError(t, client.FlushAll(ctx).Err())
	again, second := host.start("second")
	require.NoError(t, again.Sweep(ctx, time.Millisecond))
	left, err := second.Take(ctx, nil)
	require.NoError(t, err)
	require.Len(t, left.Sessions, 1)
	kept := left.Sessions[0]
	assert.Equal(t, []any{"files-kept", true, true}, []any{kept.Saved, kept.Paused, kept.Restored})
	require.Len(t, left.Saved, 1, "the files of a lease that has ended are to be deleted")
	assert.Equal(t, []string{"a/b", "files-over"}, []string{left.Saved[0].Tenant, left.Saved[0].ID})

	left, err = second.Take(ctx, []string{left.Saved[0].Name}, "kept")
	require.NoError(t, err)
	assert.Zero(t, len(left.Sessions)+len(left.Saved)+len(left.Containers))
	entries, _ := filepath.Glob(filepath.Join(host.folder, "*", "*.json"))
	assert.Len(t, entries, 1)
}

func TestSessionsGoOnWithoutAJournal(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	st, member := journalHost{t, testenv.StartRedis(t).URL, file}.start("only")
	_, err := member.Report(t.Context(), []sessions.Record{leased("kept", time.Hour)})
	require.NoError(t, err)
	session, err := st.Session(t.Context(), "kept")
	require.NoError(t, err)
	assert.Equal(t, "only", session.Worker)
}

func TestAnExtensionThatRedisForgetsBeforeItIsAppliedIsStoredAgain(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	st, member := journalHost{t, testenv.StartRedis(t).URL, ""}.start("owner")
	client := st.NewClient()
	defer func() { _ = client.Close() }()
	records := []sessions.Record{leased("kept", time.Minute)}
	_, err := member.Report(ctx, records)
	require.NoError(t, err)

	forget := sync.OnceFunc(func() {
		time.Sleep(2 * time.Millisecond) // a generation is named after its millisecond
		assert.NoError(t, client.FlushAll(ctx).Err())
		assert.NoError(t, member.Join(ctx, &fleet.Worker{ID: "owner", State: fleet.Ready}, ""))
	})
	var applied atomic.Int64
	table, listening := fleet.Table{}, make(chan struct{})
	fleet.ConfirmExtension.Handle(table, func(ctx context.Context, _ fleet.SessionRef) (fleet.None, error) {
		forget()
		rulings, err := member.Report(ctx, records)
		if err == nil && !rulings[0].Extended.IsZero() {
			applied.Store(rulings[0].Extended.Unix())
		}
		return fleet.None{}, err
	})
	go st.Answer(ctx, "owner", table, sync.OnceFunc(func() { close(listening) }))
	<-listening

	require.NoError(t, st.ExtendSession(ctx, fleet.SessionRef{Key: "kept", Epoch: 7}, 7200))
	assert.Greater(t, time.Until(time.Unix(applied.Load(), 0)), time.Hour)
}

func TestARequestThatMeetsAnEmptyRedisWaitsForTheFirstWorker(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.StartRedis(t)
	host := journalHost{t, server.URL, t.TempDir()}
	st, first := host.start("first")
	record := leased("kept", time.Hour)
	record.GraceMS = time.Hour.Milliseconds()
	_, err := first.Report(ctx, []sessions.Record{record})
	require.NoError(t, err)

	server.Kill()
	server.Forget()
	server.Start()
	extended := make(chan error, 1)
	go func() {
		extended <- st.Retry(ctx, func() error { return st.ExtendSession(ctx, fleet.SessionRef{Key: "kept", Epoch: 7}, 7200) })
	}()
	assert.Never(t, func() bool { return len(extended) > 0 }, 500*time.Millisecond, 20*time.Millisecond)
	host.start("second")
	require.NoError(t, testenv.Receive(t, extended))
	session, err := st.Session(ctx, "kept")
	require.NoError(t, err)
	assert.Greater(t, time.Until(session.Lease.Expires), time.Hour)
}
