package httpapi_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/httpapi"
	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// overLinks serves a leased session of alice's. The server and the worker each reach Redis through a proxy.
func overLinks(t *testing.T, options ...option) (_ *testServer, serverLink, workerLink *loopback.Proxy) {
	redis := testenv.StartRedis(t)
	open := func() (*service.Queue, *loopback.Proxy) {
		link := testenv.StartProxy(t, redis.Addr)
		queue, err := service.OpenQueue(t.Context(), store.Options{URL: "redis://" + link.Addr})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, queue.Close()) })
		return queue, link
	}
	workerQueue, workerLink := open()
	worker := consumer.New(workerQueue.Store, consumer.Over(dockerPool(t, "python").Pool),
		consumer.Config{DrainTime: time.Millisecond, DrainIdle: time.Millisecond})
	background(t, worker.Run)
	require.Eventually(t, func() bool { return worker.Ready() == nil }, patience, tick)
	queue, serverLink := open()
	s := serve(t, queue, options...)
	require.Equal(t, http.StatusCreated, s.do(alice, "PUT "+session, object{"lifetime_seconds": 600}).status)
	t.Cleanup(func() { _ = send(s.request(context.Background(), alice, "DELETE "+session, nil)) })
	return s, serverLink, workerLink
}

func usualPatience(config *httpapi.Config) { config.Patience = 0 }

// followFlood calls interrupt when the first of 7 MB has come, and requires the rest and the exit code.
func (s *testServer) followFlood(t *testing.T, interrupt func()) {
	const size = 7_000_000
	id := s.start(t, object{"command": sh(fmt.Sprintf("yes | head -c %d; exit 3", size))}).ID
	reply, err := client.Do(s.request(t.Context(), alice, "GET "+processes+"/"+id+"/events", nil))
	require.NoError(t, err)
	defer func() { _ = reply.Body.Close() }()
	var received int
	var last struct {
		Text     string
		ExitCode *int `json:"exit_code"`
	}
	for lines := bufio.NewReader(reply.Body); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			break
		}
		if data, found := strings.CutPrefix(line, "data: "); found {
			last.Text = ""
			require.NoError(t, json.Unmarshal([]byte(data), &last))
			if received == 0 {
				interrupt()
			}
			received += len(last.Text)
		}
	}
	assert.Equal(t, []any{size, new(3)}, []any{received, last.ExitCode})
}

func TestAFollowerLosesNothingThroughAPauseOfRedis(t *testing.T) {
	testenv.Heavy(t, "a pause of ten seconds")
	t.Parallel()
	s, serverLink, workerLink := overLinks(t, usualPatience)
	s.followFlood(t, func() {
		serverLink.Freeze()
		workerLink.Freeze()
		time.Sleep(2*wire.Hold + time.Second)
		serverLink.Heal()
		workerLink.Heal()
	})
}

func TestAFollowerMayReadLateAndHoldsNothingUpOnceItHasGone(t *testing.T) {
	t.Parallel()
	const stall = 100 * time.Millisecond
	s := serve(t, dockerPool(t, "python"), func(config *httpapi.Config) { config.Patience = stall })
	s.run(t, alice, shell("true"))
	s.followFlood(t, func() { time.Sleep(20 * stall) })

	testenv.Heavy(t, "a process's wait for its reader")
	id := s.start(t, object{"command": sh("head -c 30000000 /dev/zero")}).ID
	reply, err := client.Do(s.request(t.Context(), alice, "GET "+processes+"/"+id+"/events", nil))
	require.NoError(t, err)
	_, err = io.CopyN(io.Discard, reply.Body, 1000)
	require.NoError(t, err)
	require.NoError(t, reply.Body.Close())
	left := time.Now()
	assert.Equal(t, new(0), s.wait(t, id).ExitCode)
	assert.Less(t, time.Since(left), wire.FollowerHold/2)
}

func TestUploadsOverASlowLinkToRedisAreSentOnce(t *testing.T) {
	testenv.Heavy(t, "sixteen seconds of uploads")
	t.Parallel()
	const uploads, size, rate = 4, 4_000_000, 1_000_000
	for _, side := range []string{"server", "worker"} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			s, link, workerLink := overLinks(t, usualPatience)
			map[string]*loopback.Proxy{"server": link, "worker": workerLink}[side].SetRate(rate)
			before := link.Carried()
			var sending sync.WaitGroup
			for i := range uploads {
				sending.Go(func() {
					answer := s.do(alice, fmt.Sprintf("PUT %s/files?path=/tmp/%d", session, i), strings.Repeat("x", size))
					assert.Equal(t, http.StatusOK, answer.status, answer.body)
				})
			}
			sending.Wait()
			assert.Less(t, link.Carried()-before, uploads*size+wire.MaxData/2, "what the server has sent")
			assert.Equal(t, fmt.Sprintln(uploads*size), s.sh(t, "cat /tmp/[0-9] | wc -c"))
		})
	}
}

func TestAnUploadPastTheDiskBudgetGets507(t *testing.T) {
	t.Parallel()
	definition := sandbox.DefaultMachine(jobs.DefaultSandbox)
	definition.Image, definition.Spares, definition.Budget.Disk = testenv.TaskImage(t, ""), new(0), 4*limits.MiB
	embedded, err := service.OpenEmbedded(t.Context(), &config.Config{Sandboxes: []sandbox.Definition{definition}},
		pool.Config{Concurrency: 1, Host: sandbox.Host{Instance: testenv.Instance(t)}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, embedded.Close()) })
	s := serve(t, embedded)
	upload := func(path string, size int) response {
		return s.do(alice, "PUT "+session+"/files?path="+path, strings.Repeat("x", size))
	}
	require.Equal(t, http.StatusOK, upload("/task/a", 2_500_000).status)
	for _, path := range []string{"/task/b", "b"} {
		assert.Equal(t, "no_space", code(t, upload(path, 2_500_000), http.StatusInsufficientStorage))
	}
	require.Equal(t, http.StatusOK, upload("c", 1_000_000).status)
	assert.Equal(t, "a\nc\n", s.sh(t, "ls /task"))
}
