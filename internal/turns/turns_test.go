package turns

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// workload runs work on slots, by a fake clock.
type workload struct {
	*Slots
	began   time.Time
	running sync.WaitGroup

	mu    sync.Mutex
	order strings.Builder
	ended map[string]time.Duration
}

func simulate(t *testing.T, size int, ask func(*workload)) (w *workload) {
	synctest.Test(t, func(t *testing.T) {
		w = &workload{Slots: New(0), began: time.Now(), ended: map[string]time.Duration{}}
		ask(w)
		w.Resize(size)
		w.running.Wait()
		assert.Empty(t, w.parties)
	})
	return w
}

func (w *workload) add(count int, party string, rank int, takes time.Duration) {
	for range count {
		turn := w.Ask(party, rank)
		w.running.Go(func() {
			defer turn.End()
			_ = turn.Wait(context.Background())
			time.Sleep(takes)
			w.mu.Lock()
			defer w.mu.Unlock()
			w.order.WriteString(party + strconv.Itoa(rank) + " ")
			w.ended[party] = time.Since(w.began)
		})
	}
}

func TestPartiesWithEqualWorkAlternate(t *testing.T) {
	w := simulate(t, 1, func(w *workload) {
		w.add(4, "a", 0, time.Second)
		w.add(2, "b", 0, time.Second)
	})
	assert.Equal(t, "a0 b0 a0 b0 a0 a0 ", w.order.String())
}

func TestSlowPartiesDoNotHoldUpQuickOnes(t *testing.T) {
	w := simulate(t, 2, func(w *workload) {
		for n := range 4 {
			w.add(20, "slow"+strconv.Itoa(n), 0, 10*time.Second)
		}
		for n := range 12 {
			w.add(20, "quick"+strconv.Itoa(n), 0, 20*time.Millisecond)
		}
	})
	for n := range 12 {
		assert.Less(t, w.ended["quick"+strconv.Itoa(n)], 25*time.Second, "each slow party gets one turn first")
	}
}

func TestAStreamOfNewcomersDoesNotStarveASlowParty(t *testing.T) {
	w := simulate(t, 1, func(w *workload) {
		w.add(2, "slow", 0, 10*time.Second)
		for caller := range 3 {
			w.running.Go(func() {
				for n := range 1000 {
					turn := w.Ask(strconv.Itoa(1000*caller+n), 0)
					_ = turn.Wait(context.Background())
					time.Sleep(time.Second)
					turn.End()
				}
			})
		}
	})
	assert.Less(t, w.ended["slow"], time.Minute)
}

func TestALaterRankGetsOneTurnInTen(t *testing.T) {
	w := simulate(t, 1, func(w *workload) {
		w.add(2, "", 2, time.Second)
		w.add(20, "", 0, time.Second)
	})
	nine := strings.Repeat("0 ", 9)
	assert.Equal(t, nine+"2 "+nine+"2 0 0 ", w.order.String())
}

func TestNoSlotIsLostOrSharedUnderRandomUse(t *testing.T) {
	for seed := range uint64(20) {
		var holders atomic.Int32
		w := simulate(t, 3, func(w *workload) {
			for caller := range uint64(12) {
				random := rand.New(rand.NewPCG(seed, caller))
				w.running.Go(func() {
					for range 50 {
						ctx, stop := context.WithTimeout(context.Background(), time.Duration(random.IntN(6))*time.Second)
						turn := w.Ask(strconv.Itoa(random.IntN(4)), random.IntN(3))
						if turn.Wait(ctx) == nil {
							assert.LessOrEqual(t, holders.Add(1), int32(3))
							time.Sleep(time.Duration(random.IntN(3)) * time.Second)
							holders.Add(-1)
						}
						turn.End()
						turn.End()
						stop()
					}
				})
			}
		})
		held, waiting := w.Count()
		require.Equal(t, [2]int{}, [2]int{held, waiting})
	}
}
