package judge

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

// What comes out of a container is the sample's to write.
func FuzzEvalPlusPassesOnlyTheExpectedDigests(f *testing.F) {
	const expected = "=\tright1\t\t1\t0.1\nfinished\n=\tright2\t\t2\t0.1\nfinished\n"
	for _, seed := range []string{expected, "+\nfinished\n+\nfinished\n", "finished\nfinished\n", "unloaded\n", "=\tright1\npaused\ntimeout\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stdout string) {
		tests := EvalPlus{Inputs: [2][]string{{"[1]"}, {"[2]"}}}
		result := jobs.Result{Outcome: jobs.Outcome{Status: jobs.Succeeded, Stdout: stdout}}
		if verdict := tests.Verdict(&result, "", Options{Expected: expected}); verdict.Outcome == Passed {
			require.Regexp(t, `(?s)right1.*right2`, stdout)
		} else {
			require.NotEmpty(t, verdict.Reason)
		}
	})
}
