package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

func TestTheSWEBenchExampleSavesALogOnlyForAVerdict(t *testing.T) {
	t.Parallel()
	testenv.Output(t, filepath.Join(testenv.Root(), "scripts", "need.sh"), "python3-httpx", "python3-tqdm")
	image := testenv.BuildImage(t, "FROM "+testenv.Image(t, "tools")+`
RUN git init -q /testbed && cd /testbed && echo wrong > answer && git add . && git -c user.name=a -c user.email=a@a commit -qm start`)

	s, address := embedded(t), testenv.FreeAddr(t)
	s.write("sandq.yaml", fmt.Sprintf(`sandboxes: {default: {profile: machine, timeout_seconds: 3600, allowed_images: [%q]}}`, image))
	s.startSandq("serve", "--listen", address)
	testenv.Client{URL: "http://" + address}.Await(t, "/readyz", http.StatusOK)

	var tasks, predictions []string
	line := func(fields map[string]string) string {
		text, err := json.Marshal(fields)
		require.NoError(t, err)
		return string(text)
	}
	for id, row := range map[string]struct{ image, replaces string }{"fixed": {image, "wrong"}, "stale": {image, "other"}, "refused": {"other:1", "wrong"}} {
		tasks = append(tasks, line(map[string]string{"instance_id": id, "image": row.image, "eval_script": "echo start >&2; cat /testbed/answer; exit 1"}))
		predictions = append(predictions, line(map[string]string{
			"instance_id": id, "model_name_or_path": "org/model", "model_patch": "--- a/answer\n+++ b/answer\n@@ -1 +1 @@\n-" + row.replaces + "\n+right\n",
		}))
	}
	s.write("tasks.jsonl", tasks...)
	s.write("predictions.jsonl", predictions...)
	graded := s.with("SANDQ_URL=http://"+address, "NO_PROXY=127.0.0.1", "PYTHONDONTWRITEBYTECODE=1", "PYTHONPATH="+filepath.Join(testenv.Root(), "clients/python/src")).
		start("/usr/bin/python3", nil, filepath.Join(testenv.Root(), "examples/swebench/grade.py"), "tasks.jsonl", "predictions.jsonl", "run").wait()

	assert.Equal(t, 1, graded.code)
	assert.Contains(t, graded.stderr, "refused: not graded: rejected")
	const logs = "logs/run_evaluation/run/org__model/"
	assert.Equal(t, "start\nright\n", s.read(logs+"fixed/test_output.txt"))
	assert.Contains(t, s.read(logs+"stale/test_output.txt"), ">>>>> Patch Apply Failed")
	assert.NoDirExists(t, filepath.Join(s.folder, logs, "refused"))
}
