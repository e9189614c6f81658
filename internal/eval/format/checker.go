package format

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/jobs"
)

// readChecker reads a job's checker or interactor, or just its source.
func readChecker(fields *dataset.Fields, name string) *jobs.Checker {
	if !fields.Has(name) {
		return nil
	}
	checker := &jobs.Checker{}
	if code, isText := dataset.Text(fields.Raw(name)); isText {
		checker.Code, checker.Language = code, fields.Text(name+"_language")
		if !strings.ContainsAny(code, "(\n") {
			fields.Failf("%s is %.40q, which is a name; it must be a program", name, code)
		} else if checker.Language == "" && strings.Contains(code, "#include") {
			checker.Language = cpp
		}
	} else if err := json.Unmarshal(fields.Raw(name), checker, dataset.Lenient,
		json.RejectUnknownMembers(true)); err != nil {
		fields.Failf("%s must be a program, or have a job's language, code, files and protocol", name)
	}
	checker.Language = LanguageName(checker.Language)
	checker.Protocol = jobs.Protocol(strings.ToLower(string(checker.Protocol)))
	return checker
}

// LanguageOfFile goes by a name's extension, and is empty for a header or any other file.
func LanguageOfFile(name string) string {
	extension := LanguageName(strings.TrimPrefix(path.Ext(name), "."))
	known := []string{python, "c", cpp, java, golang, rust, javaScript, "typescript", "ruby", "php", "perl", "lua",
		"sh"}
	if slices.Contains(known, extension) {
		return extension
	}
	return ""
}

func isKattis(fields *dataset.Fields) bool {
	return fields.Has("tests") &&
		(fields.Peek("validator").Kind() == '{' || (fields.Has("problem") && fields.Has("kind")))
}

// readKattis reads a problem package as one record: its tests, the files of its
// output validator, and its submissions.
func readKattis(fields *dataset.Fields, p *Problem) {
	p.Format, p.Timeout = "Kattis", caseSeconds
	cases := &judge.Cases{}
	switch kind := strings.ToLower(fields.Text("kind")); {
	case kind == "interactive":
		cases.Interactor = readValidator(fields)
	case kind == "checker" || (kind == "" && fields.Has("validator")):
		cases.Checker = readValidator(fields)
	case kind == "default" || kind == "":
		cases.Compare = jobs.CompareCaseless
	default:
		fields.Failf("kind is %.40q, not default, checker or interactive", kind)
	}
	var submissions []struct{ Name, Verdict, Code string }
	fields.Decode(&submissions, "submissions")
	for _, submission := range submissions {
		if strings.EqualFold(submission.Verdict, "accepted") {
			p.addReferences(LanguageOfFile(submission.Name), submission.Code)
		}
	}
	p.addCases(fields, "tests", cases)
	p.setCases(fields, cases)
	p.readLimits(fields)
}

func readValidator(fields *dataset.Fields) *jobs.Checker {
	validator := &jobs.Checker{Protocol: jobs.ProtocolKattis}
	fields.Decode(&validator.Files, "validator")
	programs := slices.DeleteFunc(slices.Sorted(maps.Keys(validator.Files)), func(name string) bool {
		return LanguageOfFile(name) == ""
	})
	if len(programs) == 0 {
		fields.Failf("its validator has no source file")
		return validator
	}
	hasMain := func(name string) bool { return strings.Contains(validator.Files[name], "main") }
	main := programs[max(0, slices.IndexFunc(programs, hasMain))]
	validator.Language, validator.Code = LanguageOfFile(main), validator.Files[main]
	delete(validator.Files, main)
	validator.Args = strings.Fields(fields.Text("validator_flags"))
	return validator
}

// scoreToTestlib runs a checker that takes the answer before the output, and prints a score.
const scoreToTestlib = `import subprocess, sys
scorer = __file__.rpartition("/")[0] + "/scorer.py"
said = subprocess.run([sys.executable, scorer, *(sys.argv[i] for i in (1, 3, 2))], stdout=subprocess.PIPE)
said.check_returncode()
score = float(said.stdout.split()[-1])
sys.exit(0 if score in (1, 100) else 1)
`

// readOpenR1 reads open-r1's Codeforces set.
func readOpenR1(fields *dataset.Fields, p *Problem) {
	p.Format, p.Timeout = "open-r1 Codeforces", caseSeconds
	p.Language = LanguageName(fields.Text("language")) // its rows with prompts ask for Python or for C++
	cases := &judge.Cases{Compare: jobs.CompareCaseless}
	if code := fields.Text("generated_checker"); code != "" {
		cases = &judge.Cases{Checker: &jobs.Checker{Code: scoreToTestlib, Files: map[string]string{"scorer.py": code}}}
	}
	if fields.Has("interaction_format") || cmp.Or(fields.Text("input_mode"), "stdio") != "stdio" {
		fields.Failf("it is interactive or uses files, and the set has no judge for that")
	}
	p.addCases(fields, "official_tests", cases)
	fields.Ignore("testset_size")
	if string(fields.Raw("official_tests_complete")) == "false" {
		p.Caveats = append(p.Caveats,
			"official_tests has only some of the contest's tests, so a wrong or slow program may pass")
	}
	if fields.Peek("generated_tests").Kind() != '0' {
		p.addCases(fields, "generated_tests", cases)
	} else if dataset.Label(fields.Raw("generated_tests")) != "0" {
		p.Caveats = append(p.Caveats,
			"the generated tests are in other files; put them in generated_tests, as a list, to run them")
	}
	p.setCases(fields, cases)
	p.readLimits(fields)
}
