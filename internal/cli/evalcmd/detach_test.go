package evalcmd_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func TestADetachedEvaluationIsScoredLaterWithoutRunningAgain(t *testing.T) {
	testenv.Heavy(t, "the worker's program, which is slow to build")
	worker := testenv.Binary(t, "worker")
	ownCache(t)
	instance, redis := testenv.Instance(t), testenv.StartRedis(t)
	testenv.Start(t, []string{"SANDQ_REDIS=" + redis.URL, "SANDQ_INSTANCE=" + instance, "SANDQ_IMAGE=" + testenv.Image(t, "python")}, worker)
	problems := file(t, one, plusProblem("same", "f", "lambda x: x", `[[1]]`, `[[2]]`))
	samples := []any{
		sample("one", "completion", "    return 1", "passed", ""),
		sample("one", "completion", "    import os; raise ValueError(os.urandom(8).hex())", "runtime_error", ""),
		sample("same", "solution", "f = lambda x: 1", "wrong_answer", "plus input 1"),
	}
	common := []string{"--problems", problems, "--redis", redis.URL, "--instance", instance}
	detached := enqueue(t.Context(), append(common, file(t, samples...), "--detach")...)
	require.Zero(t, detached.code, detached.stderr)

	collect := func(samples []any) (got run, randomResult string) {
		results := filepath.Join(t.TempDir(), "results.jsonl")
		got = enqueue(t.Context(), append(common, file(t, samples...), "--collect", strings.TrimSpace(detached.stdout), "-o", results)...)
		got.results = results
		assertVerdicts(t, got, len(samples))
		return got, readRows(t, results)[1].Result
	}
	first, before := collect(samples)
	assert.NotContains(t, first.stderr, "ran now")
	samples[0] = sample("one", "completion", "    return 2", "wrong_answer", "")
	second, after := collect(samples)
	assert.Equal(t, before, after)
	assert.Contains(t, second.stderr, "no verdict for 1 sample")

	unknown := enqueue(t.Context(), append(common, file(t, samples...), "--collect", "typo")...)
	assert.NotZero(t, unknown.code)
	assert.Contains(t, unknown.stderr, "typo")
}
