package store

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func TestEachCoalescedScriptGetsItsOwnReply(t *testing.T) {
	st, err := Open(t.Context(), Options{URL: testenv.StartRedis(t).URL})
	require.NoError(t, err)
	defer st.Close()
	key := st.key("trips")
	hash := st.client.ScriptLoad(t.Context(), "redis.call('INCR', KEYS[1]); return ARGV[1]").Val()
	send := func(ctx context.Context, by redis.Scripter, n int) (int, error) {
		return by.EvalSha(ctx, hash, []string{key}, n).Int()
	}

	ended, end := context.WithCancel(t.Context())
	end()
	_, err = send(ended, st.Deferred(time.Hour), 0)
	require.ErrorIs(t, err, context.Canceled)

	var all sync.WaitGroup
	for n := range 300 {
		all.Go(func() {
			got, err := send(t.Context(), []redis.Scripter{st.Immediate(), st.Deferred(0), st.Deferred(time.Millisecond)}[n%3], n)
			assert.NoError(t, err)
			assert.Equal(t, n, got)
		})
	}
	all.Wait()
	assert.Equal(t, "300", st.client.Get(t.Context(), key).Val(), "a script whose caller gave up is not sent")
}
