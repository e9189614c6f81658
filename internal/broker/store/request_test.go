package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/jobs"
)

type parcel struct {
	Name string `json:"name"`
	Data []byte `json:"-"`
}

func (p *parcel) Bulk() *[]byte { return &p.Data }

var (
	echo = fleet.Method[parcel, parcel]{Name: "echo"}
	hold = fleet.Method[fleet.None, fleet.None]{Name: "hold"}
	fail = fleet.Method[int, fleet.None]{Name: "fail"}

	failures = []error{
		fmt.Errorf("container: %w", fleet.ErrNotFound), fleet.NoRoom("the disk is full"), fleet.ErrConflict,
		&jobs.FieldError{Field: "image", Reason: "is not allowed"}, errors.New("plain"),
	}
)

// answering is a worker that counts its echoes, and says when a held request begins and ends.
type answering struct {
	table          fleet.Table
	echoes         atomic.Int32
	began, stopped chan struct{}
}

func openAt(t *testing.T, address string) *store.Store {
	st, err := store.Open(t.Context(), store.Options{URL: address})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, st.Close()) })
	return st
}

func answerAt(t *testing.T, address string) *answering {
	a := &answering{table: fleet.Table{}, began: make(chan struct{}, 1), stopped: make(chan struct{}, 1)}
	echo.Handle(a.table, func(_ context.Context, request parcel) (parcel, error) {
		a.echoes.Add(1)
		return parcel{"re: " + request.Name, request.Data}, nil
	})
	hold.Handle(a.table, func(ctx context.Context, none fleet.None) (fleet.None, error) {
		a.began <- none
		<-ctx.Done()
		a.stopped <- none
		return none, ctx.Err()
	})
	fail.Handle(a.table, func(_ context.Context, index int) (fleet.None, error) { return fleet.None{}, failures[index] })
	st, connected := openAt(t, address), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { st.Answer(t.Context(), "w", a.table, sync.OnceFunc(func() { close(connected) })) })
	t.Cleanup(running.Wait)
	testenv.Receive(t, connected)
	return a
}

func TestAMethodBehavesTheSameDirectlyAndThroughRedis(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	a, st := answerAt(t, redis.Addr), openAt(t, redis.Addr)
	for _, worker := range []fleet.Callee{a.table, st.Callee("w", testenv.Patience)} {
		data := bytes.Repeat([]byte("\x00\xff\n"), 200_000)
		reply, err := echo.Call(t.Context(), worker, parcel{"a\nb", data})
		require.NoError(t, err)
		assert.Equal(t, "re: a\nb", reply.Name)
		assert.True(t, bytes.Equal(data, reply.Data))

		for i, want := range failures {
			_, err := fail.Call(t.Context(), worker, i)
			require.EqualError(t, err, want.Error())
			for _, kind := range []error{fleet.ErrNotFound, fleet.ErrNoRoom, fleet.ErrConflict, fleet.ErrLost} {
				assert.Equal(t, errors.Is(want, kind), errors.Is(err, kind), "%v is %v", want, kind)
			}
			_, wantRefusal := errors.AsType[*jobs.FieldError](want)
			_, refusal := errors.AsType[*jobs.FieldError](err)
			assert.Equal(t, wantRefusal, refusal)
		}
		_, err = fleet.Method[int, int]{Name: "dance"}.Call(t.Context(), worker, 0)
		require.ErrorContains(t, err, `does not know the request "dance"`)
	}
	_, err := echo.Call(t.Context(), st.Callee("nobody", 0), parcel{})
	require.ErrorIs(t, err, fleet.ErrNoWorker)
}

func TestARequestHappensOnceWhateverIsLost(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(worker, caller *loopback.Proxy){
		"the request":     func(worker, _ *loopback.Proxy) { worker.LoseReply("marked") },
		"the answer":      func(_, caller *loopback.Proxy) { caller.LoseReply("re: marked") },
		"Redis's receipt": func(_, caller *loopback.Proxy) { caller.LoseReply(":1\r\n") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := testenv.StartRedis(t)
			toWorker, toCaller := testenv.StartProxy(t, redis.Addr), testenv.StartProxy(t, redis.Addr)
			a, worker := answerAt(t, toWorker.Addr), openAt(t, toCaller.Addr).Callee("w", testenv.Patience)
			_, err := echo.Call(t.Context(), worker, parcel{})
			require.NoError(t, err)
			lose(toWorker, toCaller)
			reply, err := echo.Call(t.Context(), worker, parcel{"marked", make([]byte, 8<<10)})
			require.NoError(t, err)
			assert.Equal(t, []any{"re: marked", 8 << 10, int32(2)}, []any{reply.Name, len(reply.Data), a.echoes.Load()})
		})
	}
}

func TestARequestEndsWithItsCaller(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	a, network := answerAt(t, redis.Addr), testenv.StartProxy(t, redis.Addr)
	worker := openAt(t, network.Addr).Callee("w", testenv.Patience)
	for _, killed := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		returned := make(chan error, 1)
		go func() {
			_, err := hold.Call(ctx, worker, fleet.None{})
			returned <- err
		}()
		testenv.Receive(t, a.began)
		if killed {
			network.Partition()
		}
		cancel()
		testenv.Receive(t, a.stopped)
		require.ErrorIs(t, testenv.Receive(t, returned), context.Canceled)
	}
}

func TestARequestIsLostWithItsWorker(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	network := testenv.StartProxy(t, redis.Addr)
	a := answerAt(t, network.Addr)
	go func() {
		<-a.began
		network.Partition()
	}()
	_, err := hold.Call(t.Context(), openAt(t, redis.Addr).Callee("w", testenv.Patience), fleet.None{})
	require.ErrorIs(t, err, fleet.ErrLost)
	require.NotErrorIs(t, err, fleet.ErrNoWorker, "it must not be sent to another")
}

// oneAddress forwards each new connection to the present target, and leaves the old ones as they are.
func oneAddress(t *testing.T, target *atomic.Value) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var tasks sync.WaitGroup
	t.Cleanup(func() { _ = listener.Close(); tasks.Wait() })
	tasks.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", target.Load().(string))
			if !assert.NoError(t, err) {
				return
			}
			tasks.Go(func() { _, _ = io.Copy(server, client); _ = server.Close() })
			tasks.Go(func() { _, _ = io.Copy(client, server); _ = client.Close() })
		}
	})
	return listener.Addr().String()
}

func TestSubscriptionsFollowAFailoverThatLeavesOldConnectionsOpen(t *testing.T) {
	t.Parallel()
	old, next := testenv.StartRedis(t), testenv.StartRedis(t)
	var target atomic.Value
	target.Store(old.Addr)
	address := oneAddress(t, &target)
	a, st := answerAt(t, address), openAt(t, address)
	notices := make(chan store.Notice, 16)
	var listening sync.WaitGroup
	listening.Go(func() { st.Listen(t.Context(), "p", func(notice store.Notice) { notices <- notice }) })
	t.Cleanup(listening.Wait)
	require.Equal(t, store.NoticeConnected, testenv.Receive(t, notices).Kind)
	worker := st.Callee("w", testenv.Patience)
	_, err := echo.Call(t.Context(), worker, parcel{})
	require.NoError(t, err)

	target.Store(next.Addr)
	demoted := openAt(t, old.Addr).NewClient()
	defer func() { _ = demoted.Close() }()
	host, port, _ := strings.Cut(next.Addr, ":")
	require.NoError(t, demoted.ReplicaOf(t.Context(), host, port).Err())

	assert.Equal(t, store.NoticeConnected, testenv.Receive(t, notices).Kind, "it knows that it may have missed some")
	require.Eventually(t, func() bool {
		return len(demoted.PubSubChannels(t.Context(), "*").Val()) == 0
	}, testenv.Patience, 20*time.Millisecond, "no subscription stays on the replica")
	require.Eventually(t, func() bool {
		_, err = echo.Call(t.Context(), worker, parcel{})
		return !errors.Is(err, fleet.ErrNoWorker)
	}, testenv.Patience, 20*time.Millisecond)
	require.NoError(t, err)
	assert.EqualValues(t, 2, a.echoes.Load())
}

func TestAFaultOfALocalFileIsNoOutage(t *testing.T) {
	t.Parallel()
	_, err := store.Open(t.Context(), store.Options{URL: "rediss://127.0.0.1:1?ca_file=" + t.TempDir() + "/mistyped.pem"})
	require.ErrorContains(t, err, "mistyped.pem")
	assert.False(t, store.IsUnavailable(err))
	assert.False(t, store.IsUnavailable(&os.PathError{Op: "write", Path: "/tmp/body", Err: syscall.ENOSPC}))
	assert.True(t, store.IsUnavailable(syscall.ECONNRESET))

	_, err = store.Open(t.Context(), store.Options{URL: testenv.FreeAddr(t)})
	assert.True(t, store.IsUnavailable(err), "%v", err)
}
