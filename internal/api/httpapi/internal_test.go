package httpapi

import (
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/jobs"
)

func TestASecondAttemptsOutputFollowsARestartEvent(t *testing.T) {
	t.Parallel()
	recorder := httptest.NewRecorder()
	stream := &eventStream{w: recorder, unfinished: map[string][]byte{}, seen: 1}
	for _, id := range []string{"1-1", "2-1"} {
		require.NoError(t, stream.output(store.Event{ID: id, Chunk: jobs.Chunk{Stream: "stdout", Data: []byte("a\xe2")}}))
	}
	assert.Equal(t, "id: 2\nevent: restart\ndata: {}\n\nid: 3\nevent: stdout\ndata: {\"text\":\"a\"}\n\n", recorder.Body.String())
}

func FuzzAnAcceptedRunCodeRequestIsAJobThatItsSandboxGrants(f *testing.F) {
	f.Add(`{"code":"x","language":"python","memory_limit_MB":1024,"files":{"a":"YQ==","b":null},"fetch_files":["*"]}`)
	f.Add(`{"code":"","language":"pytest","run_timeout":1e-9,"compile_timeout":1e8,"memory_limit_MB":0.5}`)
	f.Fuzz(func(t *testing.T, body string) {
		job, policy := jobs.Job{}, jobs.DefaultPolicy(jobs.DefaultSandbox)
		if request, err := parseFusion([]byte(body)); err == nil && request.fill(&job, &policy) == nil {
			_, err = policy.Resolve(job)
			assert.NoError(t, err)
		}
	})
}
