package evalcmd_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/cli/evalcmd"
	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// ownCache keeps expected values out of the user's cache, and leaves Go's where it is.
func ownCache(t *testing.T) {
	t.Helper()
	t.Setenv("GOCACHE", testenv.Output(t, "go", "env", "GOCACHE"))
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
}

type object = map[string]any

type row struct {
	TaskID json.RawMessage `json:"task_id"`
	Result string
	Passed *bool
	Base   string `json:"base_status"`
	Plus   string `json:"plus_status"`
	Eval   struct {
		Outcome, Reason, Details string
		Isolated                 *bool
		Cases                    *struct{ Passed, Total int }
	} `json:"sandq_eval"`
	// These are the publishers' own fields.
	Name, Verdict, Run, Language, Code string
	QuestionID                         string `json:"question_id"`
	// Want and Says are a test's own fields: the outcome, and words of the result or details.
	Want, Says string
}

type run struct {
	code           int
	stdout, stderr string
	results        string
}

// enqueue runs "enqueue eval" in this process.
func enqueue(ctx context.Context, args ...string) run {
	var stdout, stderr strings.Builder
	app := &cli.App{Name: "enqueue", Stdout: &stdout, Stderr: &stderr}
	code := app.Run(ctx, &struct {
		Eval evalcmd.Command `cmd:""`
	}{}, append([]string{"eval"}, args...))
	return run{code: code, stdout: stdout.String(), stderr: stderr.String()}
}

// evaluate prints JSON, and writes a results file of its own.
func evaluate(t *testing.T, imageKind string, args ...string) run {
	t.Helper()
	results := filepath.Join(t.TempDir(), "results.jsonl")
	if testing.Short() { // starting containers is most of a small run's cost
		args = append(args, "--concurrency", "1")
	}
	got := enqueue(t.Context(), append(args, "--json", "-o", results, "--instance", testenv.Instance(t), "--image", testenv.Image(t, imageKind))...)
	got.results = results
	return got
}

func (r run) summary(t *testing.T) (summary object) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(r.stdout), &summary), r.stderr)
	return summary
}

func readRows(t *testing.T, path string) (rows []row) {
	t.Helper()
	for record, err := range records.File(path, nil) {
		require.NoError(t, err)
		rows = append(rows, row{})
		require.NoError(t, json.Unmarshal(record.Data, &rows[len(rows)-1]))
	}
	return rows
}

// failures maps each task that did not pass to its outcome.
func (r run) failures(t *testing.T) map[string]string {
	t.Helper()
	require.Zero(t, r.code, r.stderr)
	failed := map[string]string{}
	for _, row := range readRows(t, r.results) {
		if !*row.Passed {
			failed[strings.Trim(string(row.TaskID), `"`)] = row.Eval.Outcome
		}
	}
	return failed
}

// file has a line for each value; a string is written as it is.
func file(t *testing.T, values ...any) string {
	t.Helper()
	var text []byte
	for _, value := range values {
		line, err := json.Marshal(value)
		require.NoError(t, err)
		if raw, isText := value.(string); isText {
			line = []byte(raw)
		}
		text = append(append(text, line...), '\n')
	}
	path := filepath.Join(t.TempDir(), "file.jsonl")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}
