//go:build long

package evalcmd_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/swebench"
	"github.com/sandq/sandq/internal/testenv"
)

// sweBenchRows reads a published set, every row of which must be usable.
func sweBenchRows(t *testing.T, set string) (rows map[string]object, instances map[string]*swebench.Instance) {
	rows, instances = map[string]object{}, map[string]*swebench.Instance{}
	for record, err := range dataset.Read(nil, testenv.Data(t, "swebench/SWE-bench_"+set+".parquet")) {
		require.NoError(t, err)
		var row object
		require.NoError(t, json.Unmarshal(record.Data, &row))
		fields, err := dataset.Parse(record.Data)
		require.NoError(t, err)
		problem, err := format.Read(fields)
		require.NoError(t, err)
		assert.Empty(t, problem.Unused)
		id := row["instance_id"].(string)
		rows[id], instances[id] = row, &problem.Tests.(*judge.SWEBench).Instance
	}
	return rows, instances
}

// These logs are older than the markers, so they are parsed whole.
func TestPublishedSWEBenchLogsGiveTheirPublishedVerdicts(t *testing.T) {
	_, instances := sweBenchRows(t, "Lite")
	require.Len(t, instances, 300)
	for _, run := range []string{"20240402_sweagent_gpt4", "auto-code-rover-run-1"} {
		folder := testenv.Data(t, "swebench/"+run)
		published := readObject(t, folder, "report.json")["resolved"].([]any)
		logs, err := filepath.Glob(filepath.Join(folder, "logs", "*.log"))
		require.NoError(t, err)
		var resolved []any
		for _, path := range logs {
			log, err := os.ReadFile(path)
			require.NoError(t, err)
			id, _, _ := strings.Cut(filepath.Base(path), ".")
			if i := instances[id]; i.Compare(i.Parser(string(log))).Status == swebench.Resolved {
				resolved = append(resolved, id)
			}
		}
		t.Logf("%s: %d of %d logs are resolved", run, len(resolved), len(logs))
		assert.ElementsMatch(t, published, resolved, run)
	}
}

// sympyImage stands in for an instance's own image, with Debian's Python in place of conda's.
func sympyImage(t *testing.T, repository, commit string) string {
	folder := t.TempDir()
	testenv.Output(t, "sh", "-ec", `cd "$0"; git init -q testbed; git -C testbed fetch -q --depth 2 "file://$1" "$2"
git -C testbed checkout -q FETCH_HEAD; tar -cf testbed.tar testbed`, folder, repository, commit)
	archive, err := os.ReadFile(filepath.Join(folder, "testbed.tar"))
	require.NoError(t, err)
	name := testenv.BuildImage(t, "FROM "+testenv.Image(t, "testbed")+"\nADD testbed.tar /", "testbed.tar", string(archive))
	t.Cleanup(func() { testenv.Output(t, "docker", "image", "rm", name) })
	return name
}

// wrongPatch applies, and adds a module beside the one that needs the fix.
func wrongPatch(gold string) string {
	name, _, _ := strings.Cut(strings.SplitN(gold, "\n+++ b/", 2)[1], "\n")
	return adding(strings.TrimSuffix(name, ".py")+"_fixed.py", "FIXED = True")
}

func TestRealSympyInstancesAreResolvedByTheirGoldPatchesAlone(t *testing.T) {
	ownCache(t)
	if testenv.Engine() != "docker" {
		t.Skip("it would leave ten large images on the oci engine")
	}
	rows, _ := sweBenchRows(t, "Verified")
	require.Len(t, rows, 500)
	repository, err := filepath.EvalSymlinks(testenv.Data(t, "swebench/sympy.git"))
	require.NoError(t, err)
	var problems, predictions []any
	for _, number := range strings.Fields("24213 24066 23950 23824 23534 22914 22714 21847 20590 16886") {
		id := "sympy__sympy-" + number
		row := rows[id]
		require.NotNil(t, row, id)
		row["image"] = sympyImage(t, repository, row["base_commit"].(string))
		problems = append(problems, row)
		predictions = slices.Concat(predictions, []any{
			object{"instance_id": id, "model_name_or_path": "gold", "model_patch": row["patch"], "want": "passed"},
			object{"instance_id": id, "model_name_or_path": "wrong", "model_patch": wrongPatch(row["patch"].(string)), "want": "wrong_answer"},
		})
		delete(row, "patch") // or it would run twice
	}
	folder := t.TempDir()
	got := grade(t, folder, file(t, predictions...), "--problems", file(t, problems...), "--group-by", "model_name_or_path")
	require.Zero(t, got.code, got.stderr)
	for _, row := range readRows(t, got.results) {
		assert.Equal(t, row.Want, row.Eval.Outcome, row.Result)
		t.Log(row.Result)
	}
	assert.EqualValues(t, 10, readObject(t, folder, "gold.file.json")["resolved_instances"])
	assert.EqualValues(t, 10, readObject(t, folder, "wrong.file.json")["unresolved_instances"])
}
