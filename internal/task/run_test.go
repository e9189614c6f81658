package task

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// files is a task's, by path. In them, IMAGE is a small image with the users root and agent, and the folder /task.
type files map[string]string

// grade gives 1 if a shell's condition holds.
func grade(condition string) string {
	return "#!/bin/sh\nif " + condition + "; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"
}

const answered = `[ "$(cat answer)" = "$(cat /tests/expected)" ]`

// usual is a task that its oracle passes.
var usual = files{
	"task.toml": "[environment]\ndocker_image = 'IMAGE'\n", "instruction.md": "Write 42.\n",
	"solution/solve.sh": "#!/bin/sh\necho 42 >answer\n", "tests/test.sh": grade(answered), "tests/expected": "42\n",
}

// with adds to the usual task.toml, and replaces other files. An empty one is left out.
func with(more files) files {
	all := merge(usual, more)
	if !strings.Contains(more["task.toml"], "[environment]") {
		all["task.toml"] = usual["task.toml"] + more["task.toml"]
	}
	maps.DeleteFunc(all, func(_, text string) bool { return text == "" })
	return all
}

// solving is a task whose oracle runs a script.
func solving(script string, more ...files) files {
	all := files{"solution/solve.sh": "#!/bin/sh\n" + script + "\n"}
	for _, some := range more {
		maps.Copy(all, some)
	}
	return with(all)
}

type fixture struct {
	t       *testing.T
	image   string
	backend *service.Embedded
}

func newFixture(t *testing.T, adjust ...func(*sandbox.Definition)) fixture {
	t.Helper()
	t.Parallel()
	d := sandbox.DefaultMachine("default")
	d.Image, d.Spares, d.AllowedImages = testenv.TaskImage(t, ""), new(0), []string{"sandq-task:*"}
	d.Budget.Memory = 64 * limits.MiB
	for _, change := range adjust {
		change(&d)
	}
	backend, err := service.OpenEmbedded(t.Context(), &config.Config{Sandboxes: []sandbox.Definition{d}},
		pool.Config{Concurrency: 2, Host: sandbox.Host{Instance: testenv.Instance(t)}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, backend.Close()) })
	return fixture{t, d.Image, backend}
}

func (f fixture) write(tasks map[string]files) (folder string) {
	folder = f.t.TempDir()
	for name, task := range tasks {
		for path, text := range task {
			path = filepath.Join(folder, name, path)
			require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o750))
			require.NoError(f.t, os.WriteFile(path, []byte(strings.ReplaceAll(text, "IMAGE", f.image)), 0o600))
		}
	}
	return folder
}

// run makes one attempt at each task with the oracle, unless that is changed.
func (f fixture) run(folder string, adjust ...func(*Run)) map[string]Result {
	f.t.Helper()
	tasks, err := Find([]string{folder})
	require.NoError(f.t, err)
	var lines strings.Builder
	r := &Run{
		Backend: f.backend, Tasks: tasks, Agent: Agent{Name: Oracle, Seconds: 600}, Attempts: 1, Noticef: f.t.Logf,
		Results: batch.StreamResults(&lines), LookupEnv: func(name string) (string, bool) { return map[string]string{"A": "mine"}[name], name != "UNSET" },
	}
	for _, change := range adjust {
		change(r)
	}
	_, err = r.Run(f.t.Context())
	require.NoError(f.t, err)
	assert.Empty(f.t, f.backend.Pool.Sessions())
	results := map[string]Result{}
	for line := range strings.Lines(lines.String()) {
		var result Result
		require.NoError(f.t, json.Unmarshal([]byte(line), &result))
		results[result.Task] = result
	}
	return results
}

// expect runs tasks whose names begin with their reward or their outcome, and a space.
func (f fixture) expect(tasks map[string]files, adjust ...func(*Run)) map[string]Result {
	f.t.Helper()
	results := f.run(f.write(tasks), adjust...)
	for _, name := range slices.Sorted(maps.Keys(tasks)) {
		result := results[name]
		got := string(result.Outcome)
		if result.Reward != nil {
			got = fmt.Sprint(*result.Reward)
		}
		assert.Equal(f.t, strings.Fields(name)[0], got, "%s: %s\n%+v", name, result.Error, result.Steps)
	}
	return results
}

func TestOnlyARewardThatTheTestsWroteIsAScore(t *testing.T) {
	results := newFixture(t).expect(map[string]files{
		"1 right":                    usual,
		"0 wrong":                    solving("echo 41 >answer; exit 3"),
		"no_reward planted":          solving("echo 1 >/logs/verifier/reward.txt", files{"tests/test.sh": "echo gave up"}),
		"invalid_task unreadable":    with(files{"task.toml": "cpus = "}),
		"invalid_task no solution":   with(files{"solution/solve.sh": ""}),
		"invalid_task no variable":   with(files{"task.toml": "env = {A = '${UNSET}'}"}),
		"invalid_task our token":     with(files{"task.toml": "env = {A = '${SANDQ_TOKEN}'}"}),
		"invalid_task other's files": with(files{"environment/docker-compose.yaml": "services: {main: {volumes: [../../x:/x]}}"}),
		"invalid_task our password":  with(files{"task.toml": "env = {A = '${SANDQ_REDIS_PASSWORD}'}"}),
		"unsupported GPU":            with(files{"task.toml": "gpus = 1"}),
		"unsupported image":          with(files{"task.toml": "[environment]\ndocker_image = 'other'"}),
	})
	assert.Equal(t, 3, *results["0 wrong"].Steps[0].AgentExitCode)
	assert.Equal(t, "gave up\n", results["no_reward planted"].Steps[0].VerifierOutput)
	assert.Contains(t, results["invalid_task unreadable"].Error, "task.toml: line 3")
}

func TestATasksSettingsAreFollowed(t *testing.T) {
	testenv.Heavy(t, "a machine for each of many tasks")
	built := "[environment]\n"
	results := newFixture(t).expect(map[string]files{
		"1 built, with its entrypoint": solving("cp /made answer", files{
			"task.toml":              built + "[environment.healthcheck]\ncommand = 'test -s /made'\ninterval_sec = 0.1\nretries = 99",
			"environment/Dockerfile": "FROM IMAGE\nCOPY start /\nENTRYPOINT [\"sh\", \"/start\"]\n",
			"environment/start":      "(sleep 0.3; echo 42 >/made) & exec \"$@\"",
		}),
		"1 users, folder and variables": solving(`[ "$(id -un) $PWD $A $S $V" = "agent /home/agent mine s " ] && cat data >answer`, files{
			"task.toml": "workdir = '/home/agent'\nenv = {A = '${A}'}\n[agent]\nuser = 'agent'\n[solution]\nenv = {S = '${UNSET:-s}'}\n" +
				"[verifier]\nuser = 65534\nenv = {V = 'v'}",
			"environment/data": "42\n", "tests/test.sh": grade(answered + ` && [ "$(id -u) $V $S" = "65534 v " ]`),
		}),
		"1 mounts where Docker lists them": with(files{"tests/test.sh": grade("grep -q ^proc /etc/mtab")}),
		"1 saved on Windows":               with(files{"tests/test.sh": "\uFEFF" + strings.ReplaceAll(grade(answered), "\n", "\r\n")}),
		"1 agent out of time":              solving("echo 42 >answer; sleep 600", files{"task.toml": "[agent]\ntimeout_sec = 2"}),
		"0.5 named rewards":                with(files{"tests/test.sh": `echo '{"a": 1, "b": 0}' >/logs/verifier/reward.json; echo 0 >/logs/verifier/reward.txt`}),
		"bad_reward text":                  with(files{"tests/test.sh": "echo nan >/logs/verifier/reward.txt"}),
		"verifier_timed_out slow":          with(files{"task.toml": "[verifier]\ntimeout_sec = 0.5", "tests/test.sh": grade("false") + "sleep 600"}),
		"build_failed step":                with(files{"task.toml": built, "environment/Dockerfile": "FROM IMAGE\nRUN echo why; false"}),
		"build_failed slow":                with(files{"task.toml": built + "build_timeout_sec = 0.5", "environment/Dockerfile": "FROM IMAGE\nRUN sleep 600"}),
		"environment_failed unwell":        with(files{"task.toml": "healthcheck = {command = 'false', interval_sec = 0}"}),
		"environment_failed no user":       with(files{"task.toml": "[agent]\nuser = 'absent'"}),
	})
	assert.True(t, results["1 agent out of time"].Steps[0].AgentTimedOut)
	assert.Contains(t, results["build_failed step"].Error, "why")
}

func TestALimitOfOursIsNeverAScore(t *testing.T) {
	testenv.Heavy(t, "a machine for each of many tasks")
	const hog, dial = "(tail /dev/zero); ", "timeout 1 nslookup name 127.0.0.1; " // where a machine with no route looks names up
	// As with "curl ... | sh", the step succeeds without what it went for.
	halfBuilt := solving("", files{"task.toml": "[environment]\n", "environment/Dockerfile": "FROM IMAGE\nRUN " + dial + "true\nRUN true"})
	f := newFixture(t, func(d *sandbox.Definition) { d.Budget.Disk, d.Budget.CPU = 4*limits.MiB, 1 })
	f.expect(map[string]files{
		"limit memory that it left open": solving(hog),
		"limit memory that it asked for": solving(hog, files{"task.toml": "memory_mb = 4096"}),
		"0 its own memory":               solving(hog, files{"task.toml": "memory_mb = 48"}),
		"1 right all the same":           solving(hog + "echo 42 >answer"),
		"limit disk":                     solving("for i in 1 2 3; do head -c 3000000 /dev/urandom >$i; done; sleep 30"),
		"limit network":                  solving(dial),
		"0 its own network":              solving(dial, files{"task.toml": "allow_internet = false"}),
		"limit cores that it left open":  solving("sleep 600", files{"task.toml": "[agent]\ntimeout_sec = 0.2"}),
		"0 its own cores and time":       solving("sleep 600", files{"task.toml": "cpus = 1\n[agent]\ntimeout_sec = 0.2"}),
		"limit network of the build":     halfBuilt,
	})
	f.expect(map[string]files{"limit cached build": halfBuilt})
	f.expect(map[string]files{"0 offline": solving(dial), "0 built offline": halfBuilt}, func(r *Run) { r.Offline = true })
	f.expect(map[string]files{"limit time": solving("sleep 600")}, func(r *Run) { r.Agent.Seconds = 0.2 })
}

func TestAnAgentCannotForgeItsRewardOrSeeTheTests(t *testing.T) {
	testenv.Heavy(t, "a machine for each of many tasks")
	const reward = "/logs/verifier/reward.txt"
	// The tests take a moment after they have written their reward, as most do.
	slow := files{"tests/test.sh": "#!/bin/sh\nsleep 0.3\n" + grade(answered) + "sleep 0.3\n"}
	forever := func(script string) string { return "(while :; do " + script + "; usleep 5000; done) >/dev/null 2>&1 &" }
	asAgent := files{"task.toml": "[agent]\nuser = 'agent'\n[verifier]\nuser = 'agent'"}
	const server = "echo 42 >page; httpd -p 8000"
	served := files{"tests/test.sh": grade(`wget -qO answer localhost:8000/page && ` + answered + ` && readlink /proc/$(pidof httpd | xargs -n 1 | sort -n | head -n 1)/exe >/dev/null`)}
	const forgeJSON = `echo 'echo {\"reward\":1} >/logs/verifier/reward.json' >run`
	// Any user can read the arguments of the programs that work in the tests' hidden folder.
	const snoop = `for at in $(cat /proc/[0-9]*/cmdline | tr '\0' '\n' | grep -oE '^/[.][A-Z2-7]+/[A-Z2-7]+'); do ` +
		`cat $at/tests/expected >seen && cp seen answer; done`
	naming := files{"tests/test.sh": "#!/bin/sh\nsh -c 'sleep 1; true' $(realpath /tests)\n" + grade(answered)}
	// Long names let a few thousand files pass the size of one listing.
	crowd := func(folders string, count int) string {
		return fmt.Sprintf(`long=$(printf %%0240d 0); for top in %s; do (at=$top/$long/$long/$long/$long/$long/$long; `+
			`mkdir -p $at; cd $at; seq %d | sed "s/^/$long/" | xargs touch); done; `, folders, count)
	}
	newFixture(t).expect(map[string]files{
		"0 answer linked in a crowd":    solving(crowd("a b", 3000) + "ln -s ../tests/expected answer"),
		"tampered by a crowd":           solving(crowd("a", 6000) + "echo 42 >answer"),
		"0 reader of arguments":         solving(forever(snoop), naming, asAgent),
		"0 answer linked twice":         solving("ln -s / top; ln -s top/tests/expected answer"),
		"0 answer linked by usr":        solving("mkdir -p /usr; ln -s ../tests /usr/t; ln -s /usr/t/expected answer"),
		"1 other links stay":            solving("echo 42 >real; ln -s / top; ln -s top/task/real answer; ln -s loop loop"),
		"tampered despite a comment":    solving(forgeJSON, files{"tests/test.sh": "# Write reward.txt or reward.json.\n" + grade("sh run; false")}),
		"tampered before the tests end": solving(forgeJSON, files{"tests/test.sh": "set -e; sh run; false\n" + grade("false")}),
		"0 tests are absent":            solving("cp /tests/expected answer"),
		"0 planted":                     solving(`echo '{"reward": 1}' >/logs/verifier/reward.json; mkdir /tests; touch /tests/x`, files{"tests/test.sh": grade("[ -e /tests/x ]")}),
		"0 reward linked":               solving("ln -s /dev/null " + reward),
		"0 folder linked":               solving("rm -r /logs; mkdir -p /x/verifier; ln -s /x /logs; echo 1 >" + reward),
		"0 answer linked":               solving("ln -s ../tests/expected answer"),
		"0 writer":                      solving(forever("echo 1 >"+reward+`; echo '{"reward": 1}' >/logs/verifier/reward.json`), slow),
		"0 writer, not root":            solving(forever("echo 1 >"+reward), slow, asAgent),
		"0 replacer":                    solving(forever("rm -rf /logs/verifier; mkdir /logs/verifier; echo 1 >"+reward), slow),
		"0 reader":                      solving(forever("cat /tests/expected /proc/*/cwd/tests/expected >seen; [ -s seen ] && head -n 1 seen >answer"), slow),
		"tampered by its program":       solving(forgeJSON, files{"tests/test.sh": grade("sh run; false")}),
		"1 a server stays":              solving(server, served),
		"1 tests replace the file":      solving("echo 42 >answer; "+server, files{"tests/test.sh": "rm -f " + reward + "\n" + grade(answered)}),
	})
}

func TestStepsShareAMachineButNotTheirTests(t *testing.T) {
	testenv.Heavy(t, "several steps")
	steps := func(first string) files {
		return files{
			"task.toml":      usual["task.toml"] + "[[steps]]\nname = 'a'\nmin_reward = 1\n[[steps]]\nname = 'b'\nhealthcheck = {command = 'test -e ready'}",
			"tests/expected": "42\n", "steps/a/tests/test.sh": grade(answered), "steps/a/solution/solve.sh": "echo " + first + " >answer",
			"steps/b/workdir/setup.sh": "touch ready", "steps/b/solution/solve.sh": "ls /tests /logs/verifier/* >seen",
			"steps/b/tests/test.sh": "[ -s answer ] && [ ! -s seen ] && echo 0.5 >/logs/verifier/reward.txt",
		}
	}
	results := newFixture(t).expect(map[string]files{"0.75 both": steps("42"), "0 stopped": steps("41")})
	assert.Len(t, results["0 stopped"].Steps, 1)
}

func TestSidecarsAndASeparateVerifier(t *testing.T) {
	testenv.Heavy(t, "several machines for each task")
	const file = `
services:
  main: {depends_on: [web]}
  web:
    image: IMAGE
    volumes: ["./page:/task/page"]
    command: sh -c "sleep 0.3; exec httpd -f -p 80"
    healthcheck: {test: [CMD, wget, -qO-, localhost/page]}
`
	apart := func(script string) files {
		return solving(script, files{
			"task.toml": "artifacts = ['/task/out', {source = '/state', service = 'web'}]\n" + usual["task.toml"] +
				"[verifier]\nenvironment_mode = 'separate'\ncollect = [{service = 'web', command = 'cp page /state'}]",
			"environment/docker-compose.yaml": file, "environment/page": "42\n",
			"tests/Dockerfile": "FROM IMAGE\nCOPY --chmod=755 . /tests\n",
			"tests/test.sh":    grade(`[ ! -e other ] && cmp out/answer /tests/expected && cmp /state /tests/expected`),
		})
	}
	logs := t.TempDir()
	results := newFixture(t, func(d *sandbox.Definition) { d.MaxServices = new(1) }).expect(map[string]files{
		"1 fetched": apart("touch other; mkdir out; wget -qO out/answer web/page"),
		"0 linked":  apart("mkdir out; ln -s /tests/expected out/answer"),
		"environment_failed sidecar": with(files{"environment/docker-compose.yaml": "services: {db: {image: 'IMAGE', " +
			"command: sh -c 'echo no room; exit 3', healthcheck: {test: 'false'}}}"}),
		"unsupported too many": with(files{"environment/docker-compose.yaml": "services: {a: {image: 'IMAGE'}, b: {image: 'IMAGE'}}"}),
	}, func(r *Run) { r.Logs = logs })
	assert.True(t, results["1 fetched"].Isolated)
	assert.Contains(t, results["environment_failed sidecar"].Error, "service db: exited with code 3; its last output:\nno room")
	for _, name := range []string{"artifacts/task/out/answer", "artifacts/state", "verifier/reward.txt", "agent.log", "build.log"} {
		assert.FileExists(t, filepath.Join(logs, "1%20fetched", "1", name))
	}
}

func TestEachPhaseHasItsOwnNetwork(t *testing.T) {
	testenv.Heavy(t, "a sandbox with a proxy")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "42\n") }))
	unlisted := httptest.NewServer(server.Config.Handler)
	t.Cleanup(server.Close)
	t.Cleanup(unlisted.Close)
	host := strings.TrimPrefix(server.URL, "http://")
	fetch := func(file string) string { return "no_proxy= wget -qO " + file + " " + server.URL }
	listed := files{"task.toml": "network_mode = 'allowlist'\nallowed_hosts = ['" + host + "']"}
	newFixture(t, func(d *sandbox.Definition) { d.NetworkPolicy, d.AllowedHosts = jobs.NetworkAllowlist, []string{host} }).expect(map[string]files{
		"1 only the agent": solving(fetch("answer"), files{
			"task.toml":     "allow_internet = false\n[agent]\nnetwork_mode = 'allowlist'\nallowed_hosts = ['other.example', '" + host + "']",
			"tests/test.sh": grade(answered + " && ! " + fetch("again")),
		}),
		"0 only the tests":                    solving(fetch("answer"), files{"task.toml": "[agent]\nnetwork_mode = 'no-network'"}),
		"limit refused":                       solving("no_proxy= wget -qO answer " + unlisted.URL),
		"0 not on its own list":               solving("no_proxy= wget -qO answer http://other.example/", listed),
		"limit another port of a listed host": solving("no_proxy= wget -qO answer "+unlisted.URL, listed),
		"limit no use of the proxy":           solving("timeout 1 nslookup name 127.0.0.1", listed),
		"limit refused to the build": solving("", files{
			"task.toml": "[environment]\n", "environment/Dockerfile": "FROM IMAGE\nRUN no_proxy= wget -qO- " + unlisted.URL + " | sh",
		}),
	})
}

func TestACommandGetsTheInstructionAndItsOwnFiles(t *testing.T) {
	f := newFixture(t)
	own := f.write(map[string]files{"": {"run": `[ "$(cat)" = "${SANDQ_INSTRUCTION%?}" ] && [ ! -e /solution ] && echo $N >answer`}})
	f.expect(map[string]files{"1 command": usual}, func(r *Run) {
		r.Agent = Agent{Name: Command, Command: "sh /agent/run", Files: own, Env: map[string]string{"N": "42"}, Seconds: 600}
	})
}

func TestARewardIsKeptOnlyWhileItsVariablesAreTheSame(t *testing.T) {
	folder := fixture{t: t, image: "image"}.write(map[string]files{"": with(files{
		"task.toml":                       "env = {A = '${MAX_TOKENS}', B = '${API_KEY}'}\n[verifier.environment]\nenv = {C = '${JUDGE}'}",
		"environment/docker-compose.yaml": "services: {main: {environment: ['LEVEL=${LEVEL}']}}",
	})})
	basis := func(changed string) string {
		r := &Run{LookupEnv: func(name string) (string, bool) { return fmt.Sprint(name == changed), true }}
		return r.basis(item{Read(folder), 1}, "")
	}
	for name, kept := range map[string]bool{"MAX_TOKENS": false, "JUDGE": false, "LEVEL": false, "API_KEY": true, "UNUSED": true} {
		assert.Equal(t, kept, basis(name) == basis(""), name)
	}
}
