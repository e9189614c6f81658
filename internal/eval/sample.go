package eval

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/eval/harness"
	"github.com/sandq/sandq/internal/text/records"
)

// Sample is one attempt at a problem.
type Sample struct {
	// row is the sample as it was written, or nil if that is not a JSON object.
	row  jsontext.Value
	line int
	id   string
	// problem is nil if the id is missing or unknown.
	problem *problem
	// err is why the sample cannot be scored.
	err error

	// code is the sample's part of the program, with its prompt.
	code, language string
	token          harness.Token
}

// sampleFields takes any value for each field: a row's other uses of these
// names, such as a prompt that is a list of messages, are no fault.
type sampleFields struct {
	TaskID     jsontext.Value `json:"task_id"`
	Solution   jsontext.Value `json:"solution"`
	Completion jsontext.Value `json:"completion"`
	Generation jsontext.Value `json:"generation"`
	Prompt     jsontext.Value `json:"prompt"`
	Language   jsontext.Value `json:"language"`
}

// Samples streams the samples of a file, or of stdin if the path is "-".
func (ps *Problems) Samples(path string, stdin io.Reader) iter.Seq2[*Sample, error] {
	return func(yield func(*Sample, error) bool) {
		for record, err := range records.File(path, stdin) {
			if err != nil {
				yield(nil, err)
				return
			}
			sample := &Sample{line: record.Line}
			if sample.err = sample.read(record, ps); !yield(sample, nil) {
				return
			}
		}
	}
}

func (s *Sample) read(record records.Record, problems *Problems) (err error) {
	var fields sampleFields
	if s.row, err = decode(record, &fields); err != nil {
		return err
	}
	if s.id, err = taskID(fields.TaskID); err != nil {
		return err
	}
	if s.problem = problems.find(s.id); s.problem == nil {
		return fmt.Errorf("task %.100q is not in the problem file", s.id)
	} else if s.problem.err != nil {
		return fmt.Errorf("the problem on line %d of its file is unusable: %w", s.problem.line, s.problem.err)
	}
	language, _ := textOf(fields.Language)
	s.language = languageName(language)

	if solution, found := textOf(fields.Solution); found {
		s.code = solution
	} else if completion, found := textOf(fields.Completion); found {
		s.code = s.problem.prompt + completion
	} else if generation, found := textOf(fields.Generation); !found {
		return errors.New(`a sample needs "completion", "solution" or "generation", as a string`)
	} else if prompt, _ := textOf(fields.Prompt); s.problem.prompt != "" {
		s.code = cmp.Or(prompt, s.problem.prompt) + generation // HumanEval-X continues the row's own prompt
	} else {
		s.code = generation
	}
	return nil
}

// References yields the problems' own solutions as samples. An unusable
// problem yields one that cannot be scored.
func (ps *Problems) References() iter.Seq2[*Sample, error] {
	return func(yield func(*Sample, error) bool) {
		for _, p := range ps.inOrder {
			if p.err != nil {
				if !yield(p.reference(nil), nil) {
					return
				}
				continue
			}
			for _, solution := range p.references {
				if !yield(p.reference(&solution), nil) {
					return
				}
			}
		}
	}
}

// CountReferences is how many samples [Problems.References] yields.
func (ps *Problems) CountReferences() (count int) {
	for _, p := range ps.inOrder {
		if p.err != nil {
			count++
		} else {
			count += len(p.references)
		}
	}
	return count
}

func (p *problem) reference(solution *string) *Sample {
	sample := &Sample{line: p.line, id: p.id, problem: p, err: p.err}
	if solution != nil {
		sample.code = *solution
	}
	sample.row, _ = json.Marshal(struct { // both were read from JSON
		TaskID   jsontext.Value `json:"task_id,omitzero"`
		Solution *string        `json:"solution,omitzero"`
	}{p.writtenID, solution}, lenient)
	return sample
}

// program is the text that runs, whose lines a traceback refers to.
func (s *Sample) program() string {
	if s.problem == nil || s.err != nil {
		return ""
	}
	if len(s.problem.cases) > 0 {
		return s.code
	}
	return s.problem.imports + s.code + "\n" + s.problem.tests
}
