package store_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/tunnel"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
)

// farEnds is a worker whose port 1 is a listener on loopback.
type farEnds struct {
	table    fleet.Table
	listener *net.TCPListener
}

func newFarEnds(t *testing.T) *farEnds {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	f := &farEnds{fleet.Table{}, listener}
	tunnel.Serve(f.table, func(_ context.Context, port tunnel.Port) (tunnel.Stream, error) {
		if port.Number != 1 {
			return nil, fleet.ErrPortClosed
		}
		conn, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
		if err == nil {
			err = conn.SetWriteBuffer(16 << 10)
		}
		return conn, err
	})
	echo.Handle(f.table, func(_ context.Context, request parcel) (parcel, error) { return request, nil })
	return f
}

func (f *farEnds) answerAt(t *testing.T, address string) {
	st, connected := openAt(t, address), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { st.Answer(t.Context(), "w", f.table, sync.OnceFunc(func() { close(connected) })) })
	t.Cleanup(running.Wait)
	testenv.Receive(t, connected)
}

func (f *farEnds) dial(t *testing.T, worker fleet.Callee) (near *tunnel.Conn, far *net.TCPConn) {
	t.Helper()
	near, err := tunnel.Dial(t.Context(), worker, tunnel.Port{Number: 1})
	require.NoError(t, err)
	far, err = f.listener.AcceptTCP()
	require.NoError(t, err)
	require.NoError(t, far.SetDeadline(time.Now().Add(testenv.Patience)))
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// crosses sends seeded bytes in writes of all sizes, and then closes that half.
func crosses(t *testing.T, from tunnel.Stream, to io.Reader, size int) {
	sent := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	copy(sent[size/2:], "marked")
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		random := rand.New(rand.NewPCG(1, 2))
		for rest := sent; len(rest) > 0; {
			n, err := from.Write(rest[:min(len(rest), 1+random.IntN(1<<random.IntN(20)))])
			if !assert.NoError(t, err) {
				break
			}
			rest = rest[n:]
		}
		assert.NoError(t, from.CloseWrite())
	})
	got, err := io.ReadAll(to)
	assert.NoError(t, err)
	assert.True(t, bytes.Equal(sent, got), "%d bytes came of %d", len(got), size)
}

func TestAConnectionCarriesBothWaysAndClosesByHalves(t *testing.T) {
	t.Parallel()
	redis, f := testenv.StartRedis(t), newFarEnds(t)
	f.answerAt(t, redis.Addr)
	for _, worker := range []fleet.Callee{f.table, openAt(t, redis.Addr).Callee("w", testenv.Patience)} {
		near, far := f.dial(t, worker)
		crosses(t, near, far, 2<<20)
		crosses(t, far, near, 2<<20)

		near, far = f.dial(t, worker)
		crosses(t, far, near, 10)
		crosses(t, near, far, 10)

		near, far = f.dial(t, worker)
		require.NoError(t, far.SetLinger(0))
		require.NoError(t, far.Close())
		_, err := io.ReadAll(near)
		require.ErrorIs(t, err, fleet.ErrLost, "a reset is no end of file")

		_, err = tunnel.Dial(t.Context(), worker, tunnel.Port{Number: 2})
		require.ErrorIs(t, err, fleet.ErrPortClosed)
	}
}

func TestAConnectionLosesAndRepeatsNoByte(t *testing.T) {
	t.Parallel()
	redis, f := testenv.StartRedis(t), newFarEnds(t)
	toWorker, toCaller := testenv.StartProxy(t, redis.Addr), testenv.StartProxy(t, redis.Addr)
	f.answerAt(t, toWorker.Addr)
	st := openAt(t, toCaller.Addr)
	near, far := f.dial(t, st.Callee("w", testenv.Patience))
	toCaller.LoseReply(`"value":true`) // the answer to a write
	crosses(t, near, far, 1<<20)

	admin := st.NewClient()
	defer admin.Close()
	require.NoError(t, admin.ClientPause(t.Context(), 3500*time.Millisecond).Err(), "longer than a command's timeout")
	toCaller.LoseReply("marked") // the answer to a read
	crosses(t, far, near, 1<<20)
}

func TestAConnectionEndsWithEitherEnd(t *testing.T) {
	t.Parallel()
	redis, f := testenv.StartRedis(t), newFarEnds(t)
	toWorker, toCaller := testenv.StartProxy(t, redis.Addr), testenv.StartProxy(t, redis.Addr)
	f.answerAt(t, toWorker.Addr)
	worker := openAt(t, redis.Addr).Callee("w", testenv.Patience)
	near, far := f.dial(t, worker)
	require.NoError(t, near.Close())
	_, err := io.ReadAll(far)
	require.NoError(t, err, "its caller closed it")

	_, far = f.dial(t, openAt(t, toCaller.Addr).Callee("w", testenv.Patience))
	toCaller.Partition()
	_, err = io.ReadAll(far)
	require.NoError(t, err, "its caller died")

	near, _ = f.dial(t, worker)
	toWorker.Partition()
	_, err = io.ReadAll(near)
	// Which of the two depends on whether a request was on its way.
	require.True(t, errors.Is(err, fleet.ErrLost) || errors.Is(err, fleet.ErrNoWorker), "its worker died: %v", err)
}

func TestPeersThatStopReadingHoldLittleAndDelayNothing(t *testing.T) {
	t.Parallel()
	redis, f := testenv.StartRedis(t), newFarEnds(t)
	f.answerAt(t, redis.Addr)
	st := openAt(t, redis.Addr)
	worker, flood := st.Callee("w", testenv.Patience), make([]byte, 32<<20)
	const stalled = 20 // more than may cross at once
	ended := make(chan error, 2*stalled)
	for range stalled {
		near, far := f.dial(t, worker)
		require.NoError(t, far.SetReadBuffer(16<<10))
		require.NoError(t, far.SetWriteBuffer(16<<10))
		for _, end := range []io.Writer{near, far} {
			go func() {
				_, err := end.Write(flood)
				ended <- err
			}()
		}
	}
	near, far := f.dial(t, worker)
	crosses(t, near, far, 1<<20)
	crosses(t, far, near, 1<<20)
	_, err := echo.Call(t.Context(), worker, parcel{})
	require.NoError(t, err)
	assert.Empty(t, ended, "each writer is held back")

	admin := st.NewClient()
	defer admin.Close()
	peak, err := strconv.Atoi(admin.InfoMap(t.Context(), "memory").Item("Memory", "used_memory_peak"))
	require.NoError(t, err)
	assert.Less(t, peak, 16<<20)
}

// silent is a stream on which nothing comes.
type silent struct {
	net.Conn
}

func (silent) CloseWrite() error { return nil }

func TestATenantHasOnlySoManyConnections(t *testing.T) {
	t.Parallel()
	table := fleet.Table{}
	tunnel.Serve(table, func(context.Context, tunnel.Port) (tunnel.Stream, error) {
		conn, _ := net.Pipe()
		return silent{conn}, nil
	})
	dial := func(tenant string) (*tunnel.Conn, error) {
		conn, err := tunnel.Dial(t.Context(), table, tunnel.Port{SessionRef: fleet.SessionRef{Tenant: tenant}})
		if err == nil {
			t.Cleanup(func() { _ = conn.Close() })
		}
		return conn, err
	}
	var last *tunnel.Conn
	var err error
	for range tunnel.MaxPerTenant {
		last, err = dial("a")
		require.NoError(t, err)
	}
	_, err = dial("a")
	require.ErrorIs(t, err, fleet.ErrNoRoom)
	_, err = dial("b")
	require.NoError(t, err)
	require.NoError(t, last.Close())
	_, err = dial("a")
	require.NoError(t, err)
}
