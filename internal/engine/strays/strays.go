// Package strays goes on removing what could not be removed at once, such as while its engine was away.
package strays

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Remove pauses, and then calls remove until it succeeds. When life ends it makes one last attempt.
func Remove(life context.Context, pause time.Duration, remove func() error) error {
	select {
	case <-time.After(pause):
	case <-life.Done():
		return remove()
	}
	pauses := &backoff.ExponentialBackOff{InitialInterval: 2 * time.Second, MaxInterval: 15 * time.Second, Multiplier: 2}
	attempt := func() (struct{}, error) { return struct{}{}, remove() }
	if _, err := backoff.Retry(life, attempt, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0)); err != nil {
		return remove()
	}
	return nil
}
