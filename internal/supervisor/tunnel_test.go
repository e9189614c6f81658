package supervisor

import (
	"bytes"
	"io"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// mostHeld is what the tunnels of one stream may have waiting in each direction, as docs/internals/supervisor.md says.
const mostHeld = 8 << 20

func tunnelFrame(kind wire.Kind, id uint32, payload ...byte) []byte {
	return wire.Append(nil, kind, id, payload)
}

// hearing returns a Conn that has read the whole stream, and has dialled tunnel 3 before that.
func hearing(t *testing.T, stream []byte) *Conn {
	conn := &Conn{stdin: io.Discard, abort: func() {}, broken: make(chan struct{})}
	conn.tunnels = newTunnels(conn)
	_, err := conn.tunnels.dial(80)
	require.NoError(t, err)
	conn.dispatch(bytes.NewReader(stream))
	return conn
}

func TestASupervisorCannotPassTheBoundsOfTunnels(t *testing.T) {
	open, chunk := tunnelFrame(wire.TunnelOpen, 2), make([]byte, wire.Chunk)
	var most, greedy []byte
	for id := range uint32(wire.MaxAccepted) {
		most = append(most, tunnelFrame(wire.TunnelOpen, 2*id+2)...)
		greedy = append(greedy, tunnelFrame(wire.TunnelData, 2*id+2, chunk...)...)
	}
	window := slices.Concat(open, bytes.Repeat(tunnelFrame(wire.TunnelData, 2, chunk...), 8))
	require.ErrorIs(t, hearing(t, most).failure, io.EOF)
	require.ErrorIs(t, hearing(t, window).failure, io.EOF)
	for name, stream := range map[string][]byte{
		"one connection too many":   slices.Concat(most, tunnelFrame(wire.TunnelOpen, 0)),
		"a place that is not free":  slices.Concat(most, tunnelFrame(wire.TunnelClose, 2), tunnelFrame(wire.TunnelOpen, 0)),
		"more than one may send":    slices.Concat(window, tunnelFrame(wire.TunnelData, 2, 0)),
		"more than all may send":    slices.Concat(most, greedy),
		"an id of the worker's":     tunnelFrame(wire.TunnelOpen, 5),
		"an id twice":               slices.Concat(open, open),
		"data before it is open":    tunnelFrame(wire.TunnelData, 3, 0),
		"data after its end":        slices.Concat(open, tunnelFrame(wire.TunnelEnd, 2), tunnelFrame(wire.TunnelData, 2, 0)),
		"credit for what was never": slices.Concat(open, tunnelFrame(wire.TunnelTaken, 2, 1)),
		"a dial":                    tunnelFrame(wire.TunnelDial, 2, 80),
	} {
		assert.ErrorIs(t, hearing(t, stream).failure, wire.ErrProtocol, name)
	}
}

func TestABrokenStreamIsNeverTheEndOfAReply(t *testing.T) {
	reply := slices.Concat(tunnelFrame(wire.TunnelOpen, 2), tunnelFrame(wire.TunnelData, 2, 'a'))
	for want, stream := range map[error][]byte{ErrConnReset: reply, nil: slices.Concat(reply, tunnelFrame(wire.TunnelEnd, 2))} {
		text, err := io.ReadAll(<-hearing(t, stream).tunnels.arrivals)
		assert.Equal(t, "a", string(text))
		assert.Equal(t, want, err)
	}
}

func TestATunnelWaitsForCreditUntilItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := newTunnels(&Conn{stdin: io.Discard})
		total, large := 0, make([]byte, 1<<20)
		for id := range uint32(wire.MaxAccepted) {
			require.NoError(t, all.take(wire.Frame{Kind: wire.TunnelOpen, ID: 2 * id}))
			tunnel := <-all.arrivals
			require.NoError(t, tunnel.SetDeadline(time.Now().Add(time.Second)))
			n, err := tunnel.Write(large)
			total += n
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.Positive(t, n, "the others' stalls leave it a window")
			_, err = tunnel.Read(make([]byte, 1))
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		}
		assert.LessOrEqual(t, total, mostHeld)
	})
}

func FuzzTunnelFrames(f *testing.F) {
	f.Add(slices.Concat(
		tunnelFrame(wire.TunnelOpen, 3), tunnelFrame(wire.TunnelOpen, 2), tunnelFrame(wire.TunnelData, 2, 'a', 'b'),
		tunnelFrame(wire.TunnelTaken, 3, 0), tunnelFrame(wire.TunnelEnd, 2), tunnelFrame(wire.TunnelClose, 3),
	))
	f.Fuzz(func(t *testing.T, stream []byte) {
		all := hearing(t, stream).tunnels
		require.LessOrEqual(t, len(all.open), wire.MaxAccepted+1)
		held := 0
		for _, tunnel := range all.open {
			text, _ := io.ReadAll(tunnel) // it must not block once the stream has ended
			held += len(text)
			require.Error(t, tunnel.Context().Err())
			require.NoError(t, tunnel.Close())
		}
		require.LessOrEqual(t, held, min(len(stream), mostHeld))
		require.Equal(t, []any{0, 0, 0, wire.Credit{}}, []any{len(all.open), all.accepted, all.dialled, all.received})
	})
}
