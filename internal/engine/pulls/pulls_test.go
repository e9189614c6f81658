package pulls

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
)

func TestARateLimitIsKnownByItsWords(t *testing.T) {
	for words, limited := range map[string]bool{
		"error from registry: You have reached your unauthenticated pull rate limit.": true,
		"error from registry: Rate exceeded":                                          true,
		"toomanyrequests: slow down":                                                  true,
		"unexpected status from HEAD request: 429 Too Many Requests":                  true,
		"error from registry: manifest unknown":                                       false,
		"pull access denied for example/rate-limit, repository does not exist":        false,
	} {
		assert.Equal(t, limited, rateLimited.MatchString(words), words)
	}
}

func TestATenantsPullDoesNotWaitBehindAnothersMany(t *testing.T) {
	began, finish := make(chan string), make(chan struct{})
	s := NewStore(func(_ context.Context, from engine.ImageSource) (string, error) {
		began <- from.Image
		<-finish
		return from.Image, nil
	})
	defer s.Close()
	nothing := func(context.Context) (map[string]int64, error) { return nil, nil }
	var many []string
	for i := range 20 {
		many = append(many, fmt.Sprintf("task:%d", i))
	}
	require.NoError(t, s.PullAhead(t.Context(), "greedy", many, nothing))
	require.NoError(t, s.PullAhead(t.Context(), "modest", []string{"own:1", "task:19"}, nothing))
	for range pullsAhead {
		<-began
	}
	for _, next := range []string{"own:1", "task:19"} {
		for finish <- struct{}{}; <-began != next; finish <- struct{}{} {
			many = many[1:]
			require.Greater(t, len(many), 16, "%s waits behind the other tenant's queue", next)
		}
	}
	close(finish)
	for range len(many) - pullsAhead - 1 {
		assert.NotEqual(t, "task:19", <-began, "it is pulled once")
	}
}
