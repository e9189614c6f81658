package httpapi_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
)

// fusion is a request as verl sends it, with some fields changed.
func fusion(code string, changes ...any) object {
	request := object{
		"code": code, "language": "python", "stdin": nil, "compile_timeout": 10, "run_timeout": 10,
		"memory_limit_MB": 1024, "files": object{}, "fetch_files": []string{},
	}
	for i := 0; i < len(changes); i += 2 {
		request[changes[i].(string)] = changes[i+1]
	}
	return request
}

type phase struct {
	Status, Stdout, Stderr string
	ReturnCode             *int `json:"return_code"`
}

type verdict struct {
	Status  string
	Compile *phase `json:"compile_result"`
	Run     *phase `json:"run_result"`
	Files   map[string]string
}

func TestRunCodeOnRealContainers(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, consumer.Over(dockerPool(t, "languages").Pool))
	run := func(t *testing.T, request any) verdict {
		t.Helper()
		return decode[verdict](t, s.do("", "POST /t/"+alice+"/run_code", request), http.StatusOK)
	}

	t.Run("the answer has SandboxFusion's shape", func(t *testing.T) {
		answer := decode[object](t, s.do(alice, "POST /run_code", fusion("print(input())", "stdin", "hi", "added_later", 1)), http.StatusOK)
		ran := answer["run_result"].(object)
		assert.Positive(t, ran["execution_time"])
		ran["execution_time"], answer["executor_pod_name"] = 0, ""
		assert.Equal(t, object{
			"status": "Success", "message": "", "compile_result": nil, "executor_pod_name": "", "files": object{},
			"run_result": object{"status": "Finished", "execution_time": 0, "return_code": 0.0, "stdout": "hi\n", "stderr": ""},
		}, answer)
	})
	t.Run("a program's failures are Failed", func(t *testing.T) {
		for _, c := range []struct {
			request object
			want    phase
		}{
			{fusion("import sys; sys.exit('no')"), phase{"Finished", "", "no\n", new(1)}},
			{fusion("import time; print(1); time.sleep(60)", "run_timeout", 0.3), phase{"TimeLimitExceeded", "1\n", "", nil}},
			{fusion("echo 1; exit 3", "language", "bash", "memory_limit_MB", -1), phase{"Finished", "1\n", "", new(3)}},
			{fusion("console.log(1); process.exit(3)", "language", "nodejs"), phase{"Finished", "1\n", "", new(3)}},
			{
				fusion("x = b'a' * (128 << 20)", "memory_limit_MB", 48),
				phase{"Finished", "", "\nsandq: the kernel killed a process at the memory limit, 48MiB\n", new(137)},
			},
		} {
			assert.Equal(t, verdict{"Failed", nil, &c.want, map[string]string{}}, run(t, c.request))
		}
	})
	t.Run("empty code and half a character are still programs", func(t *testing.T) {
		assert.Equal(t, "Success", run(t, fusion("")).Status)
		assert.Equal(t, "Success", run(t, `{"code":"# \ud83d","language":"python"}`).Status)
	})
	t.Run("files go in and out by their exact names", func(t *testing.T) {
		answer := run(t, fusion("open('b*', 'wb').write(open('d/a', 'rb').read()); open('b2', 'w'); open('empty', 'w')",
			"files", object{"d/a": "/w\nA=", "skipped": nil}, "fetch_files", []string{"./b*", "empty", "skipped"}))
		assert.Equal(t, map[string]string{"./b*": "/wA=", "empty": ""}, answer.Files)
	})
	t.Run("a compiler has its own phase", func(t *testing.T) {
		good := run(t, fusion("int main() { return 0; }", "language", "cpp", "compile_timeout", 60))
		assert.Equal(t, verdict{"Success", &phase{"Finished", "", "", new(0)}, &phase{"Finished", "", "", new(0)}, map[string]string{}}, good)
		bad := run(t, fusion("int main( {", "language", "cpp", "compile_timeout", 60))
		assert.Equal(t, "Failed", bad.Status)
		assert.Nil(t, bad.Run)
		assert.Equal(t, 1, *bad.Compile.ReturnCode)
		assert.Contains(t, bad.Compile.Stderr, "error")
	})
	t.Run("the runtime decides verdicts as SandboxFusion's does", func(t *testing.T) {
		for _, c := range []struct{ status, language, code string }{
			{"Success", "python", "import functools, sys\nsys.setrecursionlimit(10**6)\nf = functools.lru_cache(None)(lambda n: n and f(n - 1))\nf(100_000)"},
			{"Success", "cpp", "int f(int n) { volatile char a[64] = {}; return n ? f(n - 1) + a[0] : 0; } int main() { return f(1000000); }"},
			{"Failed", "java", "public class Main { public static void main(String[] a) { assert 1 + 1 == 3; } }"},
		} {
			answer := run(t, fusion(c.code, "language", c.language, "compile_timeout", 120, "run_timeout", 60))
			require.NotNil(t, answer.Run, c.language)
			assert.Equal(t, c.status, answer.Status, "%s: %s", c.language, answer.Run.Stderr)
		}
		withMain := fusion("from main import x; print(x)", "files", object{"main.py": "eCA9IDc="})
		assert.Equal(t, "7\n", run(t, withMain).Run.Stdout, "the code takes no file's name")
	})
	t.Run("a bad request is not worth a retry", func(t *testing.T) {
		for place, request := range map[string]any{
			"body.language": fusion("x", "language", "cobol"), "body.code": object{"language": "python"}, "body": "{",
			"body.stdin": fusion("x", "stdin", 1), "body.files": fusion("x", "files", object{"a": "!"}),
			"body.fetch_files": fusion("x", "fetch_files", []string{"/a"}), "body.run_timeout": fusion("x", "run_timeout", 300),
			"body.compile_timeout": fusion("x", "compile_timeout", -1),
		} {
			assert.Equal(t, place, refused(t, s.do(alice, "POST /run_code", request), http.StatusUnprocessableEntity))
		}
	})
	t.Run("256 callers on two slots get their own answers", func(t *testing.T) {
		answers := make([]response, 256)
		var callers sync.WaitGroup
		for n := range answers {
			// The limit is far shorter than the wait of the last in line.
			request := fusion("print(int(input()) * 2)", "stdin", fmt.Sprint(n), "run_timeout", 1, "compile_timeout", 20)
			callers.Go(func() { answers[n] = s.do(alice, "POST /run_code", request) })
		}
		callers.Wait()
		for n, answer := range answers {
			assert.Equal(t, &phase{"Finished", fmt.Sprintln(2 * n), "", new(0)}, decode[verdict](t, answer, http.StatusOK).Run)
		}
	})
	t.Run("a tenant's requests share containers, and tenants do not", func(t *testing.T) {
		hosts := map[string]map[string]bool{alice: {}, bob: {}}
		for token, seen := range hosts {
			for range 8 {
				r := s.do(token, "POST /run_code", fusion("import os; print(os.stat('/proc/self/ns/pid').st_ino)"))
				seen[decode[verdict](t, r, http.StatusOK).Run.Stdout] = true
			}
			assert.LessOrEqual(t, len(seen), 2)
		}
		for host := range hosts[alice] {
			assert.NotContains(t, hosts[bob], host)
		}
	})
	t.Run("results do not stay in Redis", func(t *testing.T) {
		redis := s.queue.Store.NewClient()
		defer func() { _ = redis.Close() }()
		const kept = `local n = 0 for _, key in ipairs(redis.call('KEYS', '*:job:*')) do n = n + redis.call('HEXISTS', key, 'result') end return n`
		require.Greater(t, len(redis.Keys(t.Context(), "*:job:*").Val()), 256)
		assert.Eventually(t, func() bool { return redis.Eval(t.Context(), kept, nil).Val() == int64(0) }, patience, 10*tick)
	})
}

func TestRunCodeFitsItsJobToTheSandbox(t *testing.T) {
	t.Parallel()
	policy := jobs.DefaultPolicy(jobs.DefaultSandbox)
	policy.TimeoutSeconds, policy.AllowedScopes = 15, []jobs.Scope{jobs.ScopeExecution}
	seen := make(chan jobs.Job, 1)
	s := serveQueue(t, &fleettest.Pool{Policies: []jobs.Policy{policy}, During: func(_ context.Context, job jobs.Job, _ pool.Options) error {
		seen <- job
		return nil
	}})
	for asked, granted := range map[float64]limits.Bytes{1024: 512 * limits.MiB, -1: 512 * limits.MiB, 100: 100 * limits.MiB, 1: 24 * limits.MiB} {
		decode[verdict](t, s.do(alice, "POST /run_code", fusion("x", "memory_limit_MB", asked, "compile_timeout", 99)), http.StatusOK)
		job := testenv.Receive(t, seen)
		assert.Equal(t, granted, job.Budget.Memory)
		assert.Equal(t, jobs.ScopeExecution, job.Scope)
		assert.EqualValues(t, 10, job.RunTimeoutSeconds)
	}
	assert.Contains(t, s.log.String(), "memory_bytes=512MiB memory_limit_MB=1024", "the operator learns of the lower limit")
}

func TestRunCodeWaitsForItsTenantsRoom(t *testing.T) {
	t.Parallel()
	workers := newPuppet()
	s := serveQueue(t, workers)
	s.do(narrow, "POST /v1/jobs", object{"id": "first", "code": "hold"})
	testenv.Receive(t, workers.held)
	patient, _ := s.begin(narrow, "POST /run_code", fusion("x"))
	assert.Never(t, func() bool { return len(patient) > 0 }, time.Second, tick)
	s.do(narrow, "POST /v1/jobs/first/cancel", nil)
	assert.Equal(t, "Success", decode[verdict](t, testenv.Receive(t, patient), http.StatusOK).Status)
}

func TestRunCodeAsksForARetryAfterAFaultOfOurs(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, &fleettest.Pool{During: func(context.Context, jobs.Job, pool.Options) error { return errors.New("no engine") }})
	refused(t, s.do(alice, "POST /run_code", fusion("x")), http.StatusGatewayTimeout)
}
