package batch

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

// everyField sets each field that a job had in format 1.
const everyField = `{"id":"a","code":"c","language":"l","command":["x"],"stdin":"s","stdin_base64":"AA==","env":{"k":"v"},
"env_base64":{"k":"AA=="},"files":{"f":"v"},"files_base64":{"g":"AA=="},"collect":["*"],
"tests":[{"stdin":"1","expected_stdout":"2"},{"stdin":"","expected_stdout":""}],"compare":"floats","tolerance":0.5,
"stop_on_failure":true,"sandbox":"s","image":"i","scope":"session","identity":{"agent":"a","user":"u","session":"s","invocation":"i"},
"batch":"b","stateful":true,"require_state":true,"timeout_seconds":1,"run_timeout_seconds":2,"compile_timeout_seconds":3,
"max_output_bytes":4,"on_output_limit":"truncate","budget":{"cpu":1,"memory_bytes":2,"pids":3,"scratch_bytes":4},
"network_policy":"none","priority":"high","retries":1,"metadata":{"m":1}}`

// If this fails, users' results files would run again from the start. A new
// field must be left out of the JSON when it is unset; do not change the value.
func TestTheHashOfAJobIsPinned(t *testing.T) {
	var job jobs.Job
	require.NoError(t, json.Unmarshal([]byte(everyField), &job))
	body, err := bodyOf(&job, nil)
	require.NoError(t, err)
	assert.Equal(t, "8f7ee3c60eb2a77cdea8881e3a7a2c41", fmt.Sprintf("%x", body[:]))
}

func TestAFileOfTheFirstReleaseResumesAndThenSurvivesAChangeOfCapacity(t *testing.T) {
	file, fleet := newResultsFile(t), simulate(1)
	file.run(fleet, `{"code":"x"}`) // a policy with no VerdictRevision, as in that release
	fleet.policy.VerdictRevision = "v1"
	assert.Len(t, file.run(fleet, `{"code":"x"}`), 1)
	fleet.policy.Revision = "more spares"
	assert.Len(t, file.run(fleet, `{"code":"x"}`), 1)
	fleet.policy.Revision, fleet.policy.VerdictRevision = "more memory", "v2"
	assert.Len(t, file.run(fleet, `{"code":"x"}`), 2)
}
