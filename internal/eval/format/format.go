// Package format reads a problem as its publisher ships it. Each benchmark has
// a file, which follows the rules of that benchmark's own judge.
package format

import (
	"regexp"
	"slices"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/limits"
)

const (
	python     = "python"
	javaScript = "javascript"
	cpp        = "cpp"
	java       = "java"
	golang     = "go"
	rust       = "rust"
)

// roomyMemory is what the judges of EvalPlus and its like let a sample use.
const roomyMemory = 4 * limits.GiB

// Problem is a task in any of the formats.
type Problem struct {
	// Format is the benchmark's name.
	Format string
	// Language is empty if the problem leaves it to the sample or the user.
	Language string
	// Prompt is code that a completion continues.
	Prompt string
	// Entry is the function that the tests call, if it is known.
	Entry string
	// Generation, if set, makes a program of a sample's own prompt and its "generation".
	Generation func(prompt, generation string) string

	Tests      judge.Tests
	References []judge.Code

	// Timeout limits the program, or each case.
	Timeout limits.Seconds
	// Memory is the problem's own limit, if it has one, and Room what its
	// benchmark grants otherwise, if that is known.
	Memory, Room limits.Bytes
	// Needs, if set, is the problem's own code. A module that it names and the
	// image lacks is not the sample's fault.
	Needs string
	// Unused names the fields that might hold tests or limits, and were not applied.
	Unused []string
	// Caveats say why a verdict by these tests may not be the contest's.
	Caveats []string
	Runtime Runtime
	// Numbered is true of a layout whose rows may have no id.
	Numbered bool

	// depth counts the layouts that hold this one.
	depth int
}

type reader struct {
	matches func(*dataset.Fields) bool
	read    func(*dataset.Fields, *Problem)
}

func has(names ...string) func(*dataset.Fields) bool {
	return func(f *dataset.Fields) bool { return f.Has(names...) }
}

// readers go from the most particular fields to the most common.
func readers() []reader {
	return []reader{
		{isSWEBench, readSWEBench},
		{has("base_input", "plus_input"), readEvalPlus},
		{has("public_test_cases", "private_test_cases"), readLiveCodeBench},
		{has("input_output"), readAPPS},
		{has("official_tests"), readOpenR1},
		{isCodeContests, readCodeContests},
		{isMultiPLE, readMultiPLE},
		{isKattis, readKattis},
		{isRLLM, heldIn(rLLM, "tests")},
		{has("tests"), readCases},
		{has("test_list"), readMBPP},
		{isBigCodeBench, readBigCodeBench},
		{isHumanEvalX, readHumanEvalX},
		{isKodCode, heldIn(kodCode, "test_code", "test")},
		{isLeetCode, heldIn(leetCode, "test")},
		{has("test"), readHumanEval},
		{has("reward_model", "ground_truth"), heldIn(verl, "reward_model", "ground_truth")},
		{has("verification_info"), heldIn(verification, "verification_info")},
		{has("verifier_metadata", "unit_tests"), heldIn(neMoGym, "verifier_metadata", "unit_tests")},
		{has("test_cases"), heldIn(aceCode, "test_cases")},
	}
}

// Read returns a problem even with an error, for its Format if that was found.
func Read(fields *dataset.Fields) (*Problem, error) {
	p := &Problem{}
	err := p.read(fields)
	if err == nil {
		p.settleRuntime()
		p.settleTests()
	}
	return p, err
}

func (p *Problem) read(fields *dataset.Fields) error {
	for _, r := range readers() {
		if r.matches(fields) {
			r.read(fields, p)
			p.noteUnused(fields, "")
			return fields.Err()
		}
	}
	return unknownLayout(fields)
}

var mightJudge = regexp.MustCompile(
	`(?i)test|case|assert|check|valid|interact|judge|grad(e|ing)|input|output|stdin|stdout|expect|answer|limit|` +
		`time_?out|memory|tol(erance)?$|epsilon`)

// prose matches the names of fields that only describe such things.
var prose = regexp.MustCompile(`(?i)contest|format$|spec(ification)?$|description$|complexity$|^expected.auxiliary|` +
	`^test_(info|result|coverage)$`)

func (p *Problem) noteUnused(fields *dataset.Fields, prefix string) {
	const maxUnused = 20
	_, unused := fields.Split()
	for _, member := range unused {
		name := prefix + judge.Clip(member.Name, 100)
		if mightJudge.MatchString(member.Name) && !prose.MatchString(member.Name) && len(p.Unused) < maxUnused &&
			!slices.Contains(p.Unused, name) {
			p.Unused = append(p.Unused, name)
		}
	}
}

// IDFields are the names that a task's id goes by, the most certain first.
var IDFields = []string{"task_id", "question_id", "problem_id", "id", "problem", "name", "hash_id"}

// ID returns the task's id and its JSON, or nothing.
func ID(fields *dataset.Fields) (id string, written []byte) {
	const longest = 300 // "problem" may be the statement
	names := IDFields
	if isSWEBench(fields) {
		names = append([]string{InstanceID}, names...)
	}
	for _, name := range names {
		if name == "name" && fields.Has("input_output") { // TACO names a few problems, and is known by row
			break
		}
		value := fields.Peek(name)
		if dataset.Label(value) != "" && (name != "problem" || len(value) < longest) {
			return dataset.Label(value), slices.Clone(value)
		}
	}
	return "", nil
}

// addReferences notes whole programs as the problem's own solutions.
func (p *Problem) addReferences(language string, programs ...string) {
	for _, program := range programs {
		p.References = append(p.References, judge.Code{Text: program, Language: language, Whole: true})
	}
}

// addCanonical notes the completions of the prompt that the problem has.
func (p *Problem) addCanonical(fields *dataset.Fields) {
	for _, body := range fields.Texts("canonical_solution") {
		p.addReferences("", p.Prompt+body)
	}
}
