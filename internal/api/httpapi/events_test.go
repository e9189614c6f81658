package httpapi_test

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

type follower struct {
	io.Closer
	lines *bufio.Scanner
}

func follow(t *testing.T, s *testServer, id, after string) follower {
	t.Helper()
	reply, err := client.Do(s.request(t.Context(), alice, "GET /v1/jobs/"+id+"/events", nil, "Last-Event-ID", after))
	require.NoError(t, err)
	t.Cleanup(func() { _ = reply.Body.Close() })
	require.Equal(t, "text/event-stream", reply.Header.Get("Content-Type"))
	return follower{reply.Body, bufio.NewScanner(reply.Body)}
}

// next is an event's id, name and data, or empty at the stream's end.
func (f follower) next() string {
	var parts []string
	for f.lines.Scan() {
		switch name, value, _ := strings.Cut(f.lines.Text(), ": "); {
		case name == "id" || name == "event" || name == "data":
			parts = append(parts, value)
		case name == "" && parts != nil:
			return strings.Join(parts, " ")
		}
	}
	return ""
}

func TestEventsComeLiveAndResumeOnAnotherServer(t *testing.T) {
	t.Parallel()
	workers := newPuppet()
	s := serveQueue(t, workers)
	s.do(alice, "POST /v1/jobs?live=true", object{"id": "j", "code": "hold"})
	write := testenv.Receive(t, workers.held).OnOutput

	first := follow(t, s, "j", "")
	write(jobs.Chunk{Stream: "stdout", Data: []byte("one\n\nevent: result\n\xe2\x82")})
	assert.Equal(t, `1 stdout {"text":"one\n\nevent: result\n"}`, first.next())
	s.stop()
	assert.Empty(t, first.next(), "a shutdown ends the stream")

	other := serve(t, s.queue)
	write(jobs.Chunk{Stream: "stderr", Data: []byte("\xff")})
	write(jobs.Chunk{Stream: "stdout", Data: []byte("\xac")})
	second := follow(t, other, "j", "1")
	assert.Equal(t, "2 stderr {\"text\":\"\uFFFD\",\"base64\":\"/w==\"}", second.next())
	assert.Equal(t, `3 stdout {"text":"€"}`, second.next(), "a character that was split across the reconnection")
	workers.release <- struct{}{}
	assert.Contains(t, second.next(), `end result {"id":"j","status":"succeeded"`)
	assert.Empty(t, second.next())

	assert.Equal(t, http.StatusNoContent, other.do(alice, "GET /v1/jobs/j/events", nil, "Last-Event-ID", "end").status)
	r := other.do(alice, "GET /v1/jobs/j/events", nil, "Last-Event-ID", "-1")
	assert.Equal(t, "header.Last-Event-ID", refused(t, r, http.StatusUnprocessableEntity))
}

func TestAJobThatIsNotLiveGivesItsOutputAtTheEnd(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, newPuppet())
	s.do(alice, "POST /v1/jobs", object{"id": "j", "code": "all"})
	events := follow(t, s, "j", "")
	assert.Equal(t, `1 stdout {"text":"all"}`, events.next())
	assert.Contains(t, events.next(), "end result")
}
