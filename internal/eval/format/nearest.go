package format

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/eval/dataset"
)

// layout describes a format to somebody whose row is not quite in it.
type layout struct {
	name, needs string
	// keys hold the tests, and others usually come with them.
	keys, others string
}

var layouts = []layout{
	{"stdin/stdout", `"tests", a list of {"stdin", "expected_stdout"}`, "tests", "compare checker function time_limit"},
	{"HumanEval", `"test", with "entry_point"`, "test", "entry_point prompt canonical_solution"},
	{"MBPP", `"test_list", a list of asserts`, "test_list", "text code test_setup_code test_imports"},
	{"EvalPlus", `"base_input" and "plus_input"`, "base_input plus_input", "atol contract entry_point"},
	{
		"LiveCodeBench", `"public_test_cases" and "private_test_cases"`, "public_test_cases private_test_cases",
		"question_content starter_code contest_date platform",
	},
	{
		"APPS", `"input_output", with "inputs" and "outputs"`, "input_output inputs outputs",
		"fn_name question solutions starter_code",
	},
	{
		"CodeContests", `"public_tests", "private_tests" or "generated_tests"`, "public_tests private_tests",
		"description cf_rating incorrect_solutions",
	},
	{"open-r1 Codeforces", `"official_tests"`, "official_tests",
		"generated_checker generated_tests input_mode editorial"},
	{verl, `"reward_model", with "ground_truth"`, "reward_model ground_truth", "data_source ability extra_info style"},
	{rLLM, `"tests", with "inputs" and "outputs" or as a list of {"input", "output"}`, "", "problem solutions"},
	{
		verification, `"verification_info", with "test_cases"`, "verification_info",
		"gold_standard_solution problem_statement in_source_id",
	},
	{
		neMoGym, `"verifier_metadata", with "unit_tests"`, "verifier_metadata unit_tests",
		"responses_create_params hash_id",
	},
	{kodCode, `"test_code" or "test", with pytest functions`, "test_code", "test_info subset gpt_difficulty trials"},
	{aceCode, `"test_cases", a list of asserts`, "test_cases", "inferences context_messages question"},
	{SWEBench, `"FAIL_TO_PASS" and "PASS_TO_PASS"`, "", "fail_to_pass pass_to_pass eval_script test_patch base_commit"},
}

// unknownLayout names the layout whose fields are most like the row's.
func unknownLayout(fields *dataset.Fields) error {
	const shown = 12
	var names []string
	for _, member := range fields.Members[:min(len(fields.Members), 100)] {
		names = append(names, strings.ToLower(member.Name[:min(len(member.Name), 40)]))
	}
	nearest, best := layouts[0], 0.0
	for _, candidate := range layouts {
		score := 0.0
		for key := range strings.FieldsSeq(candidate.keys) {
			for _, name := range names {
				score = max(score, 3*likeness(key, name))
			}
		}
		for other := range strings.FieldsSeq(candidate.others) {
			if slices.Contains(names, other) {
				score++
			}
		}
		if score > best {
			nearest, best = candidate, score
		}
	}
	return fmt.Errorf("it has no tests in a known layout; the nearest is %s, which needs %s. Its fields are %q; "+
		"docs/evaluate/formats.md lists the layouts", nearest.name, nearest.needs, names[:min(len(names), shown)])
}

// likeness is the share of pairs of letters that two names have in common, or 0 if that is under half.
func likeness(key, name string) float64 {
	key, name = strings.ReplaceAll(key, "_", ""), strings.ReplaceAll(name, "_", "")
	shared := 0
	for i := range len(key) - 1 {
		if strings.Contains(name, key[i:i+2]) {
			shared++
		}
	}
	share := float64(shared) / float64(max(len(key), len(name))-1)
	if share < 0.5 {
		return 0
	}
	return share
}
