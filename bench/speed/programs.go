//go:build linux

package main

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
)

// standIn has the size and imports of a typical benchmark problem.
const standIn = `from typing import List

def running_maximum(numbers: List[int]) -> List[int]:
    """The largest number so far, at each position."""
    largest = []
    for number in numbers:
        largest.append(max([number, *largest[-1:]]))
    return largest

def check(candidate):
    assert candidate([]) == []
    assert candidate([1, 3, 2, 5]) == [1, 3, 3, 5]
    assert candidate(list(range(%[1]d))) == list(range(%[1]d))

check(running_maximum)
`

// loadPrograms takes only reference solutions, since the baseline runs them unsandboxed.
func (b *bench) loadPrograms() error {
	if b.HumanEval == "" {
		for size := range 164 {
			b.programs = append(b.programs, fmt.Sprintf(standIn, size))
		}
		b.programsName = "164 stand-ins, not HumanEval"
		return nil
	}
	file, err := os.Open(b.HumanEval)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for problems := json.NewDecoder(text); problems.More(); {
		var p map[string]string
		if err := problems.Decode(&p); err != nil {
			return err
		}
		b.programs = append(b.programs, p["prompt"]+p["canonical_solution"]+"\n"+p["test"]+"\ncheck("+p["entry_point"]+")\n")
	}
	b.programsName = fmt.Sprintf("the %d reference solutions of openai/human-eval", len(b.programs))
	return nil
}
