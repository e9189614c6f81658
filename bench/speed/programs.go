//go:build linux

package main

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
)

// problem is one of HumanEval's.
type problem struct {
	TaskID   string `json:"task_id"`
	Prompt   string `json:"prompt"`
	Solution string `json:"canonical_solution"`
	Test     string `json:"test"`
	Entry    string `json:"entry_point"`
}

// standIn has the size and imports of a typical problem.
func standIn(number int) problem {
	return problem{TaskID: fmt.Sprint("StandIn/", number), Entry: "running_maximum", Prompt: `from typing import List

def running_maximum(numbers: List[int]) -> List[int]:
    """The largest number so far, at each position."""
`, Solution: `    largest = []
    for number in numbers:
        largest.append(max([number, *largest[-1:]]))
    return largest
`, Test: fmt.Sprintf(`def check(candidate):
    assert candidate([]) == []
    assert candidate([1, 3, 2, 5]) == [1, 3, 3, 5]
    assert candidate(list(range(%[1]d))) == list(range(%[1]d))
`, number)}
}

// loadPrograms takes only reference solutions, since the baseline runs them unsandboxed.
func (b *bench) loadPrograms() (err error) {
	if b.HumanEval == "" {
		for number := range 164 {
			b.problems = append(b.problems, standIn(number))
		}
		b.programsName = "164 stand-ins, not HumanEval"
	} else {
		b.problems, err = readProblems(b.HumanEval)
		b.programsName = fmt.Sprintf("the %d reference solutions of openai/human-eval", len(b.problems))
	}
	for _, p := range b.problems {
		b.programs = append(b.programs, p.Prompt+p.Solution+"\n"+p.Test+"\ncheck("+p.Entry+")\n")
	}
	return err
}

func readProblems(path string) (problems []problem, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	for lines := json.NewDecoder(text); lines.More(); {
		var p problem
		if err := lines.Decode(&p); err != nil {
			return nil, err
		}
		problems = append(problems, p)
	}
	return problems, nil
}
