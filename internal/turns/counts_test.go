package turns_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/turns"
)

func TestACountBoundsOnlyItsOwnParty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var counts turns.Counts
		leave := counts.TryEnter("a", 1)
		assert.Nil(t, counts.TryEnter("a", 1))
		counts.TryEnter("b", 1)()
		brief, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		_, err := counts.Enter(brief, "a", 1)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		time.AfterFunc(time.Hour, leave)
		_, err = counts.Enter(t.Context(), "a", 1)
		require.NoError(t, err)
		assert.Nil(t, counts.TryEnter("a", 1))
	})
}
