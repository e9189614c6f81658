package fleetcmd

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/testenv"
)

// examine gives the default sandbox the keys, and returns the exit code and the report.
func examine(t *testing.T, keys string, args ...string) (int, string) {
	var out strings.Builder
	var commands struct {
		Doctor Doctor `cmd:""`
	}
	config := testenv.File(t, "sandq.yaml", "sandboxes: {default: {"+keys+"}}")
	args = append([]string{"doctor", "--redis=", "--image=", "--config", config, "--instance", testenv.Instance(t)}, args...)
	code := (&cli.App{Name: "worker", Stdout: &out, Stderr: &out}).Run(t.Context(), &commands, args)
	return code, out.String()
}

func TestASoundSetupPassesEveryCheckAndShowsNoPassword(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t, "--appendonly", "yes", "--requirepass", "hunter2")
	code, report := examine(t, fmt.Sprintf("image: %q, scope: invocation", testenv.Image(t, "python")), "--redis", "redis://:hunter2@"+redis.Addr)
	assert.Zero(t, code)
	assert.Regexp(t, `^ok +config.*\nok +redis.*\n(ok .*\n)*ok +default: `+testenv.Engine()+` .*\nok .*limits.*\nok .*memory.*\nok .*images.*\nok .*trial job.*\nok .*path .*forked from .*are reused\n$`, report)
	assert.NotContains(t, report, "hunter2")
}

func TestWhatAHostLacksForOCIIsNamedWithItsFix(t *testing.T) {
	testenv.OnOCI(t)
	t.Parallel()
	code, report := examine(t, "runtime: absent")
	assert.Equal(t, 1, code)
	assert.Regexp(t, `fail +default: runtime +there is no absent; install runc`, report)

	code, report = examine(t, "image: "+testenv.Image(t, "python"), "--cgroups", "off")
	assert.Zero(t, code, report)
	assert.Regexp(t, `(?s)warn +default: cgroups +off: .*default: oci .*cgroups off.*ok +default: trial job`, report)
}

func TestEachFaultIsNamedWithItsFix(t *testing.T) {
	t.Parallel()
	const absent = "image: sandq-absent:local" // which the doctor never pulls
	redis := testenv.StartRedis(t, "--maxmemory-policy", "allkeys-lru")
	dying := fmt.Sprintf(`image: %[1]q, services: [{name: db, image: %[1]q, command: ["false"], readiness: {command: ["false"]}}]`, testenv.Image(t, "python"))
	python, closed := "image: "+testenv.Image(t, "python"), t.TempDir()
	if os.Geteuid() == 0 { // a worker that is root gives root's folders away
		require.NoError(t, os.Chown(closed, 1234, 1234))
	}
	for name, c := range map[string]struct {
		keys, args string
		code       int
		want       string
	}{
		"a misspelt key":         {"imag: x", "", 1, `fail +config .*sandq.yaml:1.*image`},
		"an unknown sandbox":     {absent, "--sandbox defaults", 1, `fail +config .*no sandbox "defaults"`},
		"no Redis":               {absent, "", 0, `warn +redis .*SANDQ_REDIS`},
		"Redis is down":          {absent, "--redis " + testenv.FreeAddr(t), 1, `(?s)fail +redis .*ok +default: ` + testenv.Engine()},
		"Redis can lose jobs":    {absent, "--redis " + redis.URL, 0, `warn +redis .*noeviction\nwarn +redis .*appendonly yes`},
		"Docker is down":         {"engine: docker, base_url: unix://" + filepath.Join(t.TempDir(), "s"), "", 1, `fail +default: docker .*start Docker.*--engine oci`},
		"an unknown runtime":     {"engine: docker, runtime: absent", "", 1, `fail +default: limits .*no runtime "absent"`},
		"a missing image":        {absent, "", 0, `warn +default: images .*sandq-absent:local.*worker build`},
		"no room for a job":      {absent, "--memory-allowance 100MiB", 1, `fail +default: memory .*raise --memory-allowance`},
		"no room for every slot": {absent, "--memory-allowance 1GiB --concurrency 3", 0, `warn +default: memory .*2 of the 3 slots`},
		"too large an allowance": {absent, "--memory-allowance 100000GiB", 0, `warn +default: memory .*lower --memory-allowance`},
		"a service that exits":   {dying, "", 1, `fail +default: trial job .*db`},
		"no Python":              {"image: " + testenv.Image(t, "empty"), "", 0, `ok +default: trial job .*\nok +default: path +Python jobs are not forked \(.*python3`},
		"a workspace":            {python + ", workspace: {path: " + t.TempDir() + "}", "", 0, `ok +default: workspace +jobs can use`},
		"a closed workspace":     {python + ", user: 4321, workspace: {path: " + closed + "}", "", 1, `fail +default: workspace .*run as 4321:4321, cannot write .*give the folder`},
		"as JSON":                {absent, "--json", 0, `(?m)^\{"check":"images","sandbox":"default","status":"warn","detail":".*"\}$`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			code, report := examine(t, c.keys, strings.Fields(c.args)...)
			assert.Equal(t, c.code, code)
			assert.Regexp(t, c.want, report)
		})
	}
}
