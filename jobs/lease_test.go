package jobs_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

func TestFieldsOfMachinesAndLeasesAreChecked(t *testing.T) {
	const session = `"scope": "session", "identity": {"agent": "a", "user": "u", "session": "s"}, `
	const snapshot = `"01234567-0123456789abcdef01234567"`
	for fields, blamed := range map[string]string{
		session + `"start_only": true, "files": {"a": ""}, "cwd": "/", "lease": {"labels": {"a=b": ""}}`: "",
		`"code": "1", "cwd": "a\u0000"`:                                                                "cwd",
		`"code": "1", "user": "a:b:c"`:                                                                 "user",
		`"code": "1", "user": "root"`:                                                                  "user",
		`"code": "1", "budget": {"disk_bytes": 5}`:                                                     "budget.disk_bytes",
		`"code": "1", "budget": {"disk_bytes": "1GiB"}`:                                                "budget.disk_bytes",
		`"code": "1", "lease": {}`:                                                                     "lease",
		`"start_only": true`:                                                                           "start_only",
		session + `"code": "1", "start_only": true`:                                                    "start_only",
		session + `"code": "1", "lease": {"lifetime_seconds": -1}`:                                     "lease.lifetime_seconds",
		session + `"code": "1", "lease": {"snapshot": "../other"}`:                                     "lease.snapshot",
		session + `"code": "1", "lease": {"snapshot": ` + snapshot + `}`:                               "lease.snapshot",
		session + `"code": "1", "lease": {"labels": {"": "a"}}`:                                        "lease.labels",
		session + `"code": "1", "lease": {"environment": {"A": "` + strings.Repeat("a", 1<<16) + `"}}`: "lease.environment",
	} {
		job, err := jobs.Parse([]byte("{" + fields + "}"))
		if err == nil {
			_, err = new(jobs.DefaultPolicy("default")).Resolve(job)
		}
		if blamed == "" {
			require.NoError(t, err)
			continue
		}
		var refusal *jobs.FieldError
		require.ErrorAs(t, err, &refusal, "%.200s", fields)
		assert.Equal(t, blamed, refusal.Field, "%.200s", fields)
	}
}
