package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
)

// sides are the workers on the victim's engine, and those on the other. With one engine, each worker is a side.
func (d *deployment) sides(victim int) (own, others []int) {
	last := len(d.workers) - 1
	for i := range d.workers {
		if i == victim || (d.engines != nil && i != last && victim != last) {
			own = append(own, i)
		} else {
			others = append(others, i)
		}
	}
	return own, others
}

// draining runs a fault in which sessions may be moved.
func (d *deployment) draining(fault func()) {
	d.settle() // a worker that has only just started has no signal handler yet
	d.drains.Add(1)
	defer d.drains.Add(1)
	fault()
	d.eventually("every session has a worker again", func(ctx context.Context) bool {
		sessions, err := d.store.Sessions(ctx)
		return err == nil && !slices.ContainsFunc(sessions, func(s fleet.Session) bool { return s.State == fleet.SessionAway })
	})
}

// drainEngine hands sessions over on their engine, and then moves them. Nothing may be left behind.
func drainEngine(d *deployment, victim int, _ *rand.Rand) {
	d.draining(func() {
		own, _ := d.sides(victim)
		for _, i := range own {
			d.signal(i, syscall.SIGTERM)
			assert.NoError(d.t, d.workers[i].Wait())
		}
		sessions, err := d.store.Sessions(d.t.Context())
		require.NoError(d.t, err)
		for _, session := range sessions {
			assert.NotContains(d.t, session.Detail, "no worker has it", session.Identity.Session)
		}
		for _, i := range own {
			d.start(i)
		}
	})
}

// duringMoves stops all the workers of an engine at once, and strikes while their sessions are on their way.
func duringMoves(name string, strike func(d *deployment, sources, heirs []int, random *rand.Rand)) fault {
	return fault{name + " during moves", func(d *deployment, victim int, random *rand.Rand) {
		d.draining(func() {
			sources, heirs := d.sides(victim)
			for _, i := range sources {
				d.signal(i, syscall.SIGTERM)
			}
			pause(random, 400*time.Millisecond)
			strike(d, sources, heirs, random)
			for _, i := range sources {
				_ = d.workers[i].Wait()
				d.start(i)
			}
		})
	}}
}

// moveFaults need two engines.
var moveFaults = []fault{
	duringMoves("nothing", func(*deployment, []int, []int, *rand.Rand) {}),
	duringMoves("kill the sources", func(d *deployment, sources, _ []int, _ *rand.Rand) {
		for _, i := range sources {
			d.signal(i, syscall.SIGKILL)
		}
	}),
	duringMoves("kill the heirs", func(d *deployment, _, heirs []int, random *rand.Rand) {
		for _, i := range heirs {
			killWorker(d, i, random)
		}
	}),
	duringMoves("cut the links to Redis", func(d *deployment, _, _ []int, random *rand.Rand) {
		cutRepeatedly(d.network, random)
	}),
	duringMoves("restart Redis empty", func(d *deployment, _, _ []int, _ *rand.Rand) {
		d.redis.Kill()
		d.redis.Forget()
		d.redis.Start()
	}),
	{"cordon a worker", func(d *deployment, victim int, random *rand.Rand) {
		id := d.settle()[victim]
		_, err := d.store.Cordon(d.t.Context(), id, true)
		require.NoError(d.t, err)
		pause(random, 2*time.Second)
		_, err = d.store.Cordon(d.t.Context(), id, false)
		require.NoError(d.t, err)
	}},
}
