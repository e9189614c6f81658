//go:build long

package consumer_test

import (
	"testing"
	"time"
)

// This outlasts asynq's lease, and the period of its recoverer.
func TestJobsSurviveRedisBeingAwayForOverAMinute(t *testing.T) { survivesOutage(t, 70*time.Second) }
