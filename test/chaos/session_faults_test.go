package chaos

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/internal/testenv/loopback"
)

// sessionFaults harm no container, so none of them may cost a session a file. Only those that drain may cost it
// its processes.
var sessionFaults = []fault{
	{"kill a worker", func(d *deployment, victim int, random *rand.Rand) {
		before := d.settle()
		killWorker(d, victim, random)
		for slices.Equal(d.settle(), before) { // the dead one is a member for some seconds more
			time.Sleep(100 * time.Millisecond)
		}
	}},
	{"drain the workers of an engine, one after the other", drainEngine},
	{"freeze a worker, and thaw it once others have its sessions", func(d *deployment, victim int, random *rand.Rand) {
		d.freeze(victim)
		pause(random, 4*time.Second)
		d.signal(victim, syscall.SIGCONT)
	}},
	{"cut the links to Redis", func(d *deployment, _ int, random *rand.Rand) {
		cutRepeatedly(d.network, random)
		partition(d.network, random)
	}},
	{"cut the links to the engine", func(d *deployment, _ int, random *rand.Rand) {
		cutRepeatedly(d.engine, random)
		partition(d.engine, random)
	}},
	{"slow the links to Redis and the engine", func(d *deployment, _ int, random *rand.Rand) {
		d.network.SetDelay(time.Duration(random.IntN(300)) * time.Millisecond)
		d.engine.SetDelay(time.Duration(random.IntN(1000)) * time.Millisecond)
		pause(random, 3*time.Second)
		d.network.SetDelay(0)
		d.engine.SetDelay(0)
	}},
	{"pause Redis", func(d *deployment, _ int, random *rand.Rand) {
		client := d.store.NewClient()
		defer func() { _ = client.Close() }()
		length := time.Duration(1+random.IntN(7000)) * time.Millisecond
		require.NoError(d.t, client.ClientPause(d.t.Context(), length).Err())
		time.Sleep(length)
	}},
	{"fail Redis over", failOver},
	{"restart Redis empty", func(d *deployment, _ int, random *rand.Rand) {
		d.redis.Kill()
		d.redis.Forget()
		pause(random, time.Second)
		d.redis.Start()
	}},
	{"kill every worker, and restart Redis empty", func(d *deployment, _ int, _ *rand.Rand) {
		d.redis.Kill()
		for i := range d.workers {
			d.kill(i)
		}
		d.redis.Forget()
		d.redis.Start()
		for i := range d.workers {
			d.start(i)
		}
		d.settle()
	}},
}

func partition(link *loopback.Proxy, random *rand.Rand) {
	link.Partition()
	pause(random, 3*time.Second)
	link.Heal()
}

// failOver promotes a replica behind the same address. The old primary becomes its replica, and keeps the
// connections that it has, as at a managed service.
func failOver(d *deployment, _ int, _ *rand.Rand) {
	t, ctx := d.t, d.t.Context()
	old := redis.NewClient(&redis.Options{Addr: d.redis.Addr})
	defer func() { _ = old.Close() }()
	require.NoError(t, old.ConfigSet(ctx, "repl-diskless-sync-delay", "0").Err())
	host, port, _ := net.SplitHostPort(d.redis.Addr)
	next := testenv.StartRedis(t)
	client := redis.NewClient(&redis.Options{Addr: next.Addr})
	defer func() { _ = client.Close() }()
	// Not as an argument, which would hold after a restart too.
	require.NoError(t, client.Do(ctx, "REPLICAOF", host, port).Err())

	nextHost, nextPort, _ := net.SplitHostPort(next.Addr) // an earlier primary may be a replica too
	d.eventually("the replica has caught up", func(ctx context.Context) bool {
		return old.Do(ctx, "FAILOVER", "TO", nextHost, nextPort).Err() == nil
	})
	d.eventually("the two have changed places", func(ctx context.Context) bool {
		return client.InfoMap(ctx, "replication").Item("Replication", "role") == "master"
	})
	d.redis = next
	d.network.SetTarget(next.Addr)
	d.direct.SetTarget(next.Addr)
	d.direct.Cut()
}
