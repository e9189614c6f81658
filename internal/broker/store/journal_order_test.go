package store

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/jobs"
)

func TestASlowReportDoesNotUndoALaterOneInTheJournal(t *testing.T) {
	j := &journal{folder: t.TempDir(), warn: func(err error) { t.Error(err) }}
	for _, version := range []int64{2, 1} {
		j.note("deployment", &sessions.Record{
			Stamp: sessions.Stamp{Epoch: 7, Version: version}, Key: "key", State: sessions.Running, GraceMS: 1000,
			Lease: &jobs.LeaseInfo{Expires: time.Now().Add(time.Hour)},
		})
	}
	recalled := j.away("deployment")
	require.Len(t, recalled, 1)
	assert.Equal(t, int64(2), recalled[0].Version)
}
