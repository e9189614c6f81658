package jobcmd

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
)

// sameImage reports the id that the image had when a fixture was written. Each build of it has another.
type sameImage struct {
	admit.Backend
	id string
}

func (b sameImage) Policy(ctx context.Context, sandbox string) (jobs.Policy, error) {
	policy, err := b.Backend.Policy(ctx, sandbox)
	policy.Image = b.id
	return policy, err
}

func resultsIn(t *testing.T, path string) (text string, results []jobs.Result) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(data)) {
		var result jobs.Result
		require.NoError(t, json.Unmarshal([]byte(line), &result))
		results = append(results, result)
	}
	return string(data), results
}

// Each release wrote its fixture from testdata/jobs.jsonl, with the sandbox below.
func TestTheResultsFileOfEachReleaseResumes(t *testing.T) {
	var said strings.Builder
	app := &cli.App{Stdout: io.Discard, Stderr: &said}
	app.Instance = testenv.Instance(t)
	// The files were written on Docker, and the first format counts the engine as a setting.
	app.Config = testenv.File(t, "sandq.yaml",
		`sandboxes: {default: {engine: docker, image: "`+testenv.Image(t, "python")+`", spares: 0}}`)
	backend, err := app.Backend(t.Context(), cli.PoolFlags{Concurrency: 1})
	require.NoError(t, err)
	defer func() { assert.NoError(t, backend.Close()) }()

	for _, release := range []string{"6eccae1", "6ccb04e"} {
		said.Reset()
		written, before := resultsIn(t, "testdata/results-"+release+".jsonl")
		command := Batch{Jobs: "testdata/jobs.jsonl", Output: testenv.File(t, "results.jsonl", written)}
		require.NoError(t, command.attend(t.Context(), app, &batch.Batch[struct{}]{
			Backend: sameImage{backend, before[0].Sandbox.Image},
			Items:   batch.Jobs(command.Jobs, nil), Rereadable: true, Stderr: io.Discard,
		}))
		assert.Contains(t, said.String(), "kept 6 results", release)
		_, after := resultsIn(t, command.Output)
		assert.Equal(t, before, after, release)
	}
}
