package sandboxfusion

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/jobs"
)

func FuzzAnAcceptedRunCodeRequestIsAJobThatItsSandboxGrants(f *testing.F) {
	f.Add(`{"code":"x","language":"python","memory_limit_MB":1024,"files":{"a":"YQ==","b":null},"fetch_files":["*"]}`)
	f.Add(`{"code":"","language":"pytest","run_timeout":1e-9,"compile_timeout":1e8,"memory_limit_MB":0.5}`)
	f.Fuzz(func(t *testing.T, body string) {
		job, policy := jobs.Job{}, jobs.DefaultPolicy(jobs.DefaultSandbox)
		if request, err := Parse([]byte(body)); err == nil && request.Fill(&job, &policy) == nil {
			_, err = policy.Resolve(job)
			assert.NoError(t, err)
		}
	})
}
