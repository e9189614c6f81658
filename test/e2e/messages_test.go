package e2e

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/testenv"
)

func (o outcome) says(t *testing.T, code int, pattern string) {
	t.Helper()
	assert.Equal(t, code, o.code, o.stderr)
	assert.Regexp(t, pattern, o.stderr)
	assert.NotContains(t, o.stdout+o.stderr, "sesame")
}

func TestWhatIsDownIsNamedWithWhatToDo(t *testing.T) {
	t.Parallel()
	s := queued(t)
	s.write("jobs.jsonl", `{"id":"a","code":"pass","timeout_seconds":0.2}`)
	s.enqueue("run", "--timeout", "0.2", "-c", "pass").says(t, 120, `(?s)no worker serves sandbox "default"; start .*expired: `)
	s.enqueue("batch", "jobs.jsonl").says(t, 1, `(?s)no worker serves.*expired +1`)

	noDocker := s.with("SANDQ_ENGINE=docker", "DOCKER_HOST=unix://"+filepath.Join(s.folder, "absent.sock"))
	noDocker.startWorker().wait().says(t, 1, `(?i)docker.*absent.sock.*start`)
	noDocker.with("SANDQ_REDIS=").enqueue("run", "-c", "pass").says(t, 125, `(?i)docker.*absent.sock.*start`)

	s.redis.Kill()
	noRedis := s.with("SANDQ_REDIS=redis://:sesame@" + s.redis.Addr)
	noRedis.enqueue("run", "-c", "pass").says(t, 125, "cannot reach Redis at "+s.redis.Addr+".*start it")
	noRedis.enqueue("batch", "jobs.jsonl").says(t, 1, "cannot reach Redis")
	noRedis.startWorker().wait().says(t, 1, "cannot reach Redis")
}

func TestNoMistakeShowsAPassword(t *testing.T) {
	t.Parallel()
	s := queued(t, "--requirepass", "other")
	for _, url := range []string{"redis://:sesame@", "redis://user:sesame%zz@", "redis://:a/sesame@", "http://:sesame@", ":sesame@"} {
		s.enqueue("workers", "--redis", url+s.redis.Addr).says(t, 1, "Redis")
	}
	s.enqueue("workers", "redis://:sesame@"+s.redis.Addr).says(t, 2, "unexpected argument")
	s.with("SANDQ_REDIS=redis://:sesame@"+s.redis.Addr).enqueue("--help").says(t, 0, "^$")
}

func TestAMissingImageIsNeverTheProgramsFault(t *testing.T) {
	t.Parallel()
	registry := httptest.NewServer(http.NotFoundHandler())
	defer registry.Close()
	image := strings.TrimPrefix(registry.URL, "http://") + "/absent:1"
	s := embedded(t).with("SANDQ_IMAGE=" + image)
	s.write("jobs.jsonl", `{"code":"pass"}`)
	ran := s.enqueue("batch", "jobs.jsonl")
	ran.says(t, 1, image)
	assert.Empty(t, ran.stdout)
	s.enqueue("run", "-c", "pass").says(t, 125, image)
}

func TestMistakesInUseExitWithTwo(t *testing.T) {
	t.Parallel()
	s := embedded(t)
	s.write("jobs.jsonl", `{"code":"pass"}`)
	s.write("notes.txt", "mine")
	s.write("bad.yaml", "sandboxes:", "  default:", "    imag: x")
	for command, want := range map[string]string{
		"run":                                   "give one program",
		"run jobs.jsonl -c 1":                   "give one program",
		"run absent.py":                         "absent.py: no such file",
		"run -c 1 --memory lots":                "--memory.*not a size",
		"run -c 1 --detach":                     "--detach needs Redis",
		"run -c 1 --config bad.yaml":            `bad.yaml:3: .*did you mean "image"`,
		"batch absent.jsonl":                    "absent.jsonl: no such file",
		"batch jobs.jsonl --concurrency=-1":     "must not be negative",
		"batch jobs.jsonl -o jobs.jsonl":        "is the input",
		"batch jobs.jsonl -o notes.txt --fresh": "not a results file",
		"bach":                                  `did you mean "batch"`,
		"queues":                                "queues needs Redis",
	} {
		s.enqueue(strings.Fields(command)...).says(t, 2, want)
	}
	assert.Equal(t, "mine\n", s.read("notes.txt"))
	s.startWorker().wait().says(t, 2, "needs Redis: set --redis")
	s.startWorker("--sandbox", "gpu").wait().says(t, 2, `no sandbox "gpu"`)
}

func TestCommandsInstalledFromOutsideTheCheckoutWork(t *testing.T) {
	testenv.Heavy(t, "a build outside the checkout")
	t.Parallel()
	s := queued(t)
	s.write("sandq.yaml", "sandboxes: {default: {spares: 0}}")
	const module = "github.com/sandq/sandq"
	outside := s.with("GOBIN=" + s.folder)
	outside.start("go", nil, "work", "init", testenv.Root()).wait().says(t, 0, "")
	outside.start("go", nil, "install", module+"/cmd/enqueue", module+"/cmd/worker").wait().says(t, 0, "")
	assert.NotRegexp(t, `(?m)^(replace|exclude)`, testenv.Output(t, "go", "mod", "edit", "-print"), "go install …@latest refuses these")

	worker := s.start(filepath.Join(s.folder, "worker"), nil)
	worker.await(&worker.stderr, "taking jobs")
	assert.Equal(t, outcome{0, "42\n", ""}, s.start(filepath.Join(s.folder, "enqueue"), nil, "run", "-c", "print(6 * 7)").wait())
	assert.Regexp(t, `^worker \S+\n$`, s.start(filepath.Join(s.folder, "worker"), nil, "--version").wait().stdout)
}
