package eval

import (
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/batch"
	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
)

const formatVersion = 1

// addition is what a line of results adds to its sample.
type addition struct {
	Result string `json:"result"`
	// Passed is null for a sample with no verdict, which is not a failure.
	Passed *bool  `json:"passed"`
	Base   string `json:"base_status,omitempty"`
	Plus   string `json:"plus_status,omitempty"`
	Eval   struct {
		Format int `json:"format"`
		judge.Verdict
		// Extracted is what --extract took from the reply.
		Extracted string `json:"extracted,omitempty"`
	} `json:"sandq_eval"`
}

// resultLine copies the row's members as they were written, and adds the verdict.
func resultLine(sample *Sample, verdict judge.Verdict, extracted bool) ([]byte, error) {
	added := addition{Result: verdict.Result, Base: verdict.Base, Plus: verdict.Plus}
	added.Eval.Format, added.Eval.Verdict = formatVersion, verdict
	if verdict.Outcome != judge.Unscored {
		added.Passed = new(verdict.Outcome == judge.Passed)
	}
	if extracted {
		added.Eval.Extracted = sample.code.Text
	}
	ending, err := batch.Marshal(added)
	if err != nil || sample.row == nil {
		return ending, err
	}
	fields, err := dataset.Parse(sample.row)
	if err != nil {
		return nil, err
	}
	replaced := []string{"result", "passed", "sandq_eval", batch.StampKey}
	if sample.task != nil && sample.task.computed {
		replaced = append(replaced, "base_status", "plus_status")
	}
	line := append(make(jsontext.Value, 0, len(sample.row)+len(ending)), '{')
	for _, member := range fields.Members {
		if !slices.Contains(replaced, member.Name) {
			line = append(append(append(append(line, member.Key...), ':'), member.Value...), ',')
		}
	}
	line = append(line, ending[1:]...)
	err = line.Compact() // an indented row must become one line
	return line, err
}

// readVerdict is the inverse of resultLine.
func readVerdict(line []byte) (judge.Verdict, error) {
	var added struct {
		Result string `json:"result"`
		Eval   struct {
			Format int `json:"format"`
			judge.Verdict
		} `json:"sandq_eval"`
	}
	if err := json.Unmarshal(line, &added, dataset.Lenient, json.MatchCaseInsensitiveNames(false)); err != nil {
		return judge.Verdict{}, err
	}
	if added.Eval.Format != formatVersion {
		return judge.Verdict{}, fmt.Errorf("an earlier result has format %d, not %d; start again with --fresh", added.Eval.Format, formatVersion)
	}
	added.Eval.Result = added.Result
	return added.Eval.Explained(), nil
}
