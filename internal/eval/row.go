package eval

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/batch"
)

const formatVersion = 1

// addition is what a line of results adds to its sample.
type addition struct {
	Result string `json:"result"`
	// Passed is null for a sample with no verdict, which is not a failure.
	Passed *bool `json:"passed"`
	Eval   struct {
		Format int `json:"format"`
		Verdict
	} `json:"sandq_eval"`
}

func replaced(name string) bool {
	return name == "result" || name == "passed" || name == "sandq_eval" || name == batch.StampKey
}

// resultLine copies the row's members as they were written, and adds the verdict.
func resultLine(row jsontext.Value, verdict Verdict) ([]byte, error) {
	added := addition{Result: verdict.Result}
	added.Eval.Format, added.Eval.Verdict = formatVersion, verdict
	if verdict.Outcome != Unscored {
		added.Passed = new(verdict.Outcome == Passed)
	}
	ending, err := batch.Marshal(added)
	if err != nil || row == nil {
		return ending, err
	}

	line := append(make(jsontext.Value, 0, len(row)+len(ending)), '{')
	members := jsontext.NewDecoder(bytes.NewBuffer(row), lenient)
	if _, err := members.ReadToken(); err != nil {
		return nil, err
	}
	for members.PeekKind() == '"' {
		start := len(line)
		written, err := members.ReadValue()
		if err != nil {
			return nil, err
		}
		name, _ := textOf(written)
		line = append(append(line, written...), ':')
		value, err := members.ReadValue()
		if err != nil {
			return nil, err
		}
		if line = append(append(line, value...), ','); replaced(name) {
			line = line[:start]
		}
	}
	line = append(line, ending[1:]...)
	err = line.Compact() // an indented row must become one line
	return line, err
}

// readVerdict is the inverse of resultLine.
func readVerdict(line []byte) (Verdict, error) {
	var added addition
	if err := json.Unmarshal(line, &added, lenient, json.MatchCaseInsensitiveNames(false)); err != nil {
		return Verdict{}, err
	}
	if added.Eval.Format != formatVersion {
		return Verdict{}, fmt.Errorf("an earlier result has format %d, not %d; start again with --fresh", added.Eval.Format, formatVersion)
	}
	added.Eval.Result = added.Result
	return added.Eval.Verdict, nil
}
