package pool_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// site is a server on the worker's loopback. Its address is not 127.0.0.1, so jobs ask the proxy for it.
type site struct {
	address string
	// requests counts all, and waiting those for /endless that are still connected.
	requests, waiting atomic.Int32
}

func newSite(t *testing.T) *site {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	require.NoError(t, err)
	s := &site{address: listener.Addr().String()}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		if r.URL.Path == "/endless" {
			s.waiting.Add(1)
			defer s.waiting.Add(-1)
			_, _ = io.WriteString(w, "begun")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return s
}

// statuses prints the answer that each site gets.
func statuses(sites ...*site) jobs.Job {
	code := `
import urllib.request
def status(address):
    try: print(urllib.request.urlopen("http://" + address).status, end=" ")
    except urllib.error.HTTPError as refusal: print(refusal.code, end=" ")`
	for _, s := range sites {
		code += fmt.Sprintf("\nstatus(%q)", s.address)
	}
	return python(code)
}

func only(sites ...*site) *jobs.Network {
	network := &jobs.Network{Policy: jobs.NetworkAllowlist}
	for _, s := range sites {
		network.AllowedHosts = append(network.AllowedHosts, s.address)
	}
	return network
}

func under(network *jobs.Network) func(*pool.Config, *sandbox.Definition) {
	return func(c *pool.Config, d *sandbox.Definition) {
		c.SessionGrace, d.NetworkPolicy, d.AllowedHosts = time.Minute, network.Policy, network.AllowedHosts
	}
}

func blamedField(err error) string {
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok {
		return refusal.Field
	}
	return fmt.Sprint(err)
}

var closed, unrestricted = &jobs.Network{Policy: jobs.NetworkNone}, &jobs.Network{Policy: jobs.NetworkUnrestricted}

func TestASessionsRulesNarrowChangeAndLast(t *testing.T) {
	t.Parallel()
	a, b, workers := newSite(t), newSite(t), newSite(t)
	probe := inSession("s", statuses(a, b, workers))
	first := newPool(t, "python", under(only(a, b)))
	assert.Equal(t, "lease.network.allowed_hosts[1]", first.expect(t, jobs.Rejected, create("s", jobs.Lease{Network: only(a, workers)})).ErrorField)
	assert.Equal(t, "lease.network.policy", first.expect(t, jobs.Rejected, create("s", jobs.Lease{Network: unrestricted})).ErrorField)
	assert.Empty(t, testenv.Containers(t, first.instance))

	leasing := probe
	leasing.Lease = &jobs.Lease{Network: only(a)}
	assert.Equal(t, "200 403 403 ", first.stdout(t, leasing))
	key := first.Sessions()[0].Key
	assert.Equal(t, "200 200 403 ", first.stdout(t, inSession("other", statuses(a, b, workers))))
	assert.Equal(t, "allowed_hosts[0]", blamedField(first.SetNetwork(t.Context(), key, only(workers))))

	first.stdout(t, inSession("s", python(`
import os, urllib.request
reply = urllib.request.urlopen("http://`+a.address+`/endless")
if os.fork() == 0:
    try: reply.read()
    except ConnectionResetError: open("reset", "w")`)))
	require.NoError(t, first.SetNetwork(t.Context(), key, only(b)))
	first.stdout(t, inSession("s", sh("until [ -e reset ]; do sleep 0.05; done")))
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Zero(c, a.waiting.Load()) })
	assert.Equal(t, "403 200 403 ", first.stdout(t, probe))

	// A process that keeps trying finds no gap while the session changes hands.
	before := a.requests.Load()
	first.stdout(t, inSession("s", python(`
import os, time, urllib.request
if os.fork() == 0:
    while True:
        try: urllib.request.urlopen("http://`+a.address+`")
        except OSError: time.sleep(0.05)`)))
	left := first.Record(key)
	require.NoError(t, first.Close())
	second := newPool(t, "python", under(only(a, b)), func(c *pool.Config, _ *sandbox.Definition) { c.Host.Instance = first.instance })
	require.NoError(t, second.Resume(t.Context(), left))
	assert.Equal(t, "403 200 403 ", second.stdout(t, probe))
	assert.Equal(t, before, a.requests.Load())

	require.NoError(t, testenv.RemoveContainers(left.Container))
	testenv.Eventually(t, func(c *assert.CollectT) {
		assert.Equal(c, jobs.Succeeded, second.run(create("s", jobs.Lease{})).Status)
	})
	assert.NotEqual(t, left.Container, second.Record(key).Container)
	assert.Equal(t, "403 200 403 ", second.stdout(t, probe), "a lost container takes no rule with it")
	require.NoError(t, second.SetNetwork(t.Context(), key, nil))
	network, err := second.Network(key)
	require.NoError(t, err)
	assert.Equal(t, *only(a, b), network)
	assert.Equal(t, "200 200 403 ", second.stdout(t, probe))

	require.NoError(t, second.SetNetwork(t.Context(), key, closed))
	assert.Equal(t, "403 403 403 ", second.stdout(t, probe))
	require.NoError(t, second.CloseSession(t.Context(), key, pool.AnyEpoch))
	assert.Equal(t, "200 200 403 ", second.stdout(t, probe), "a close ends the rules")
	require.NoError(t, second.SetNetwork(t.Context(), key, closed), "it has no lease now")
	assert.Equal(t, "403 403 403 ", second.stdout(t, probe))
	require.NoError(t, second.CloseSession(t.Context(), key, pool.AnyEpoch))
	assert.Zero(t, workers.requests.Load())
}

func TestASessionOfAnUnrestrictedSandboxCanStartClosed(t *testing.T) {
	t.Parallel()
	workers := newSite(t)
	p := newPool(t, "python", under(unrestricted), func(c *pool.Config, _ *sandbox.Definition) { c.SessionGrace = 0 })
	routes := sh("tail -n +2 /proc/net/route | wc -l")
	p.stdout(t, create("open", jobs.Lease{}))
	assert.NotEqual(t, "0\n", p.stdout(t, inSession("open", routes)))
	key := p.Sessions()[0].Key
	assert.Equal(t, "policy", blamedField(p.SetNetwork(t.Context(), key, closed)), "it has a route, so that would not hold")
	assert.Nil(t, p.Record(key).Lease.Network)
	require.NoError(t, p.CloseSession(t.Context(), key, pool.AnyEpoch))

	p.stdout(t, create("s", jobs.Lease{Network: closed}))
	key = p.Sessions()[0].Key
	assert.Equal(t, "0\n", p.stdout(t, inSession("s", routes)))
	assert.Equal(t, "policy", blamedField(p.SetNetwork(t.Context(), key, nil)))
	assert.Equal(t, "allowed_hosts[0]", blamedField(p.SetNetwork(t.Context(), key, only(workers))))
	everywhere := &jobs.Network{Policy: jobs.NetworkAllowlist, AllowedHosts: []string{"0.0.0.0/0" + workers.address[len("127.0.0.2"):]}}
	require.NoError(t, p.SetNetwork(t.Context(), key, everywhere))
	denials := p.expect(t, jobs.Succeeded, inSession("s", statuses(workers))).Denials
	assert.Equal(t, []jobs.Denial{{Host: workers.address, Reason: "resolves to a private address that is not in allowed_hosts"}}, denials)
	assert.Zero(t, workers.requests.Load())
}

func TestABatchsNextJobInheritsNoConnectionAndNoDenial(t *testing.T) {
	t.Parallel()
	listed, unlisted := newSite(t), newSite(t)
	p := newPool(t, "python", slots(1), under(only(listed)))
	// It leaves a download, and more requests than the proxy serves at once.
	first := p.expect(t, jobs.Succeeded, inBatch(python(fmt.Sprintf(`
import os, socket, urllib.request
proxy = ("127.0.0.1", %d)
for option in socket.SO_REUSEADDR, socket.SO_REUSEPORT:
    thief = socket.socket()
    thief.setsockopt(socket.SOL_SOCKET, option, 1)
    try: thief.bind(proxy)
    except OSError: print("taken", end=" ", flush=True)
reply = urllib.request.urlopen("http://%s/endless")
held = [socket.create_connection(proxy) for _ in range(%d + 20)]
for i, client in enumerate(held[-40:]): client.sendall(b"CONNECT unlisted.invalid:%%d HTTP/1.1\r\n\r\n" %% i)
os._exit(0)`, wire.ProxyPort, listed.address, wire.MaxAccepted))))
	assert.Equal(t, "taken taken ", first.Stdout)

	cases := inBatch(statuses(unlisted))
	cases.Tests = []jobs.Test{{}, {}, {}}
	for _, job := range []jobs.Job{cases, inBatch(statuses(listed))} {
		result := p.expect(t, jobs.Succeeded, job)
		assert.Equal(t, first.Sandbox.Container, result.Sandbox.Container)
		assert.Equal(t, len(job.Tests) > 0, len(result.Denials) > 0)
		for _, denial := range result.Denials {
			assert.Equal(t, unlisted.address, denial.Host)
		}
	}
	testenv.Eventually(t, func(c *assert.CollectT) { assert.Zero(c, listed.waiting.Load()) })
}
