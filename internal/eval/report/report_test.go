package report_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/internal/eval/report"
)

func TestThePageIsBoundedAndShowsMarkupAsText(t *testing.T) {
	const markup, samples = `</pre><img src=x>`, 5000
	page, program := report.New(), strings.Repeat(markup+"\n", 10_000)
	for i := range samples {
		outcome := eval.WrongAnswer
		if i == samples-1 {
			outcome = eval.TimedOut
		}
		page.Add(eval.Scored{TaskID: markup, Program: program, Verdict: eval.Verdict{Outcome: outcome, Result: markup, Details: markup, RunMS: 3}})
	}
	tally := &eval.Tally{Samples: samples, ByOutcome: map[eval.Outcome]int{eval.WrongAnswer: samples - 1, eval.TimedOut: 1}}
	var html strings.Builder
	require.NoError(t, page.Write(&html, markup, tally, []int{1}, []string{markup}))

	assert.Zero(t, strings.Count(html.String(), "<img"))
	assert.Equal(t, 200, strings.Count(html.String(), `<details data-outcome="wrong_answer">`))
	assert.Equal(t, 1, strings.Count(html.String(), `<details data-outcome="timed_out">`), "a rare failure is listed too")
	assert.Less(t, html.Len(), 3<<20)
}
