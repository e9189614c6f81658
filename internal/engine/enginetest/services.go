package enginetest

import (
	"net/netip"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// greeter floods its log, and is ready only after a while.
const greeter = `
import socket, time
print("noise\n" * 600_000 + "listening", flush=True)
time.sleep(0.3)
server = socket.create_server(("", 80))
open("/run/ready", "w")
while True:
    server.accept()[0].sendall(socket.gethostname().encode())
`

func (d *deployment) addService(source string) {
	d.spec.Network.Internal, d.spec.Network.SubnetPool = true, netip.MustParsePrefix("10.213.0.0/16")
	d.spec.Services = []engine.Service{{
		Name: "db", Aliases: []string{"database"}, Image: d.spec.Image, Command: []string{"python3", "-c", source},
		Budget: limits.Budget{CPU: 1, Memory: 64 * limits.MiB, PIDs: 16, Scratch: limits.MiB},
		Readiness: &engine.Readiness{
			Command: []string{"cat", "/run/ready"}, Interval: 200 * time.Millisecond, Timeout: time.Minute, Retries: 300,
		},
	}}
}

func runsServices(d *deployment) {
	d.addService(greeter)
	w := d.worker()
	c := d.start(w, engine.Request{})
	const ask = `import socket; print([socket.create_connection((name, 80)).recv(9) for name in ("db", "database")])`
	assert.Equal(d, "[b'db', b'db']", d.prints(c, python(supervisor.Python, ask)))

	inspector := w.Engine.(engine.Inspector)
	listed, err := inspector.Containers(d.Context(), false)
	require.NoError(d, err)
	names := map[string]string{}
	for _, info := range listed {
		names[info.Role] = info.Name
		assert.Equal(d, "running", info.State)
		assert.Positive(d, info.Memory)
	}
	require.Len(d, names, 2)
	var log strings.Builder
	require.NoError(d, inspector.Logs(d.Context(), names["service"], 2, &log))
	assert.Equal(d, "noise\nlistening\n", log.String())
	require.ErrorContains(d, inspector.Logs(d.Context(), names["sandbox"], 2, &log), "only services keep a log")
	_, err = inspector.DescribeContainer(d.Context(), "../"+c.ID())
	require.ErrorIs(d, err, engine.ErrNoContainer)

	require.NoError(d, inspector.RemoveContainer(d.Context(), names["sandbox"]))
	d.awaitNothingLeft()
	d.awaitState(c, engine.Gone)
}

func explainsAFailedService(d *deployment) {
	for source, want := range map[string]string{
		"print('last words'); exit(3)":                           "exited with code 3; its last log lines:\nlast words",
		"import time; held = b'x' * (100 << 20); time.sleep(60)": "ran out of memory",
	} {
		d.addService(source)
		_, err := d.worker().Start(d.Context(), engine.Request{Budget: limits.DefaultBudget()})
		require.ErrorContains(d, err, "service db: "+want)
		d.awaitNothingLeft()
	}
}
