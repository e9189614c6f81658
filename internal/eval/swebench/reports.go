package swebench

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/text"
)

// Prediction is a patch, with what came of it.
type Prediction struct {
	Run, Model, ID, Patch string
	// Instance is nil if the row cannot be used.
	Instance *Instance
	Grade    Grade
	// Unscored, if set, is why the grade does not count.
	Unscored string
	TimedOut bool
	// Kept says that an earlier run graded it, so that its log is not at hand.
	Kept bool
}

// Reports writes the harness's files. As there, a model's last prediction for an instance counts.
type Reports struct {
	folder string
	runs   map[runKey]map[string]entry
	// err is the first failure to write, which should not stop the grading.
	err error
}

type runKey struct{ run, model string }

// entry is what a run's report needs of an instance.
type entry struct {
	// lists names those that have it, such as "resolved".
	lists  []string
	reason string
}

// maxRuns bounds the reports, since each model's name makes one.
const maxRuns = 1000

// NewReports makes the folder for the logs.
func NewReports(folder string) (*Reports, error) {
	r := &Reports{folder: folder, runs: map[runKey]map[string]entry{}}
	return r, os.MkdirAll(r.logs(), 0o777)
}

func (r *Reports) logs(below ...string) string {
	return filepath.Join(append([]string{r.folder, "logs", "run_evaluation"}, below...)...)
}

// fileName is as in the harness for an ordinary name, and never leads to another folder.
func fileName(name string) string {
	const longest = 100
	name = strings.NewReplacer("/", "__", `\`, "__").Replace(name)
	if len(name) > longest || strings.Trim(name, ".") == "" || text.PrintableName(name) != name {
		return "named-" + text.Digest(name)
	}
	return name
}

// Add writes a prediction's folder.
func (r *Reports) Add(p *Prediction) {
	key := runKey{fileName(p.Run), fileName(cmp.Or(p.Model, "None"))}
	if r.runs[key] == nil && len(r.runs) == maxRuns {
		r.err = cmp.Or(r.err, fmt.Errorf("the predictions name more than %d models", maxRuns))
		return
	}
	if r.runs[key] == nil {
		r.runs[key] = map[string]entry{}
	}
	r.runs[key][p.ID] = p.entry()
	r.err = cmp.Or(r.err, p.write(r.logs(key.run, key.model, fileName(p.ID))))
}

func (p *Prediction) entry() entry {
	switch status := p.Grade.Status; {
	case p.Unscored != "":
		return entry{[]string{"error", "infra_failure"}, p.Unscored}
	case status == EmptyPatch:
		return entry{lists: []string{"empty_patch"}}
	case status == Resolved:
		return entry{lists: []string{"completed", "resolved"}}
	case p.hasReport():
		return entry{lists: []string{"completed", "unresolved"}}
	case p.TimedOut:
		return entry{[]string{"error", "ambiguous_failure"}, "tests_timed_out"}
	}
	return entry{lists: []string{"error"}}
}

func (p *Prediction) hasReport() bool {
	return p.Unscored == "" && slices.Contains([]Status{Resolved, Unresolved, InvalidLog}, p.Grade.Status)
}

// write first removes what is there of another patch.
func (p *Prediction) write(folder string) error {
	const patchFile, scriptFile, logFile, reportFile = "patch.diff", "eval.sh", "test_output.txt", "report.json"
	stale := []string{patchFile, scriptFile, reportFile}
	if earlier, _ := os.ReadFile(filepath.Join(folder, patchFile)); !p.Kept || string(earlier) != p.Patch {
		stale = append(stale, logFile)
	}
	for _, name := range stale {
		if err := os.Remove(filepath.Join(folder, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	if p.Instance == nil || p.Grade.Status == EmptyPatch {
		return nil
	}
	files := map[string]string{patchFile: p.Patch, scriptFile: p.Instance.Script("")}
	if p.Grade.Log != "" {
		files[logFile] = p.Grade.Log
	}
	if p.hasReport() {
		files[reportFile] = indented(map[string]any{p.ID: p.report()})
	}
	err := os.MkdirAll(folder, 0o777)
	for name, content := range files {
		err = cmp.Or(err, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o666))
	}
	return err
}

func (p *Prediction) report() map[string]any {
	report := map[string]any{
		"patch_is_None": false, "patch_exists": true, "patch_successfully_applied": p.Grade.Status != InvalidLog,
		"resolved": p.Grade.Status == Resolved, "infra_failure": false,
	}
	if p.Grade.Status != InvalidLog {
		report["tests_status"] = map[string]any{
			"FAIL_TO_PASS": divide(p.Instance.FailToPass, p.Grade.FailToPass),
			"PASS_TO_PASS": divide(p.Instance.PassToPass, p.Grade.PassToPass),
			"FAIL_TO_FAIL": divide(nil, nil), "PASS_TO_FAIL": divide(nil, nil),
		}
	}
	return report
}

// divide takes the failures in the order of the tests.
func divide(tests, failures []string) map[string][]string {
	lists := map[string][]string{"success": {}, "failure": {}}
	for _, name := range tests {
		list := "success"
		if len(failures) > 0 && failures[0] == name {
			list, failures = "failure", failures[1:]
		}
		lists[list] = append(lists[list], name)
	}
	return lists
}

// Finish writes the report of each model and run, given the ids of all instances, and returns their paths.
func (r *Reports) Finish(instances []string) (paths []string, _ error) {
	for key, entries := range r.runs {
		path := filepath.Join(r.folder, key.model+"."+key.run+".json")
		if err := os.WriteFile(path, []byte(indented(summarize(entries, instances))), 0o666); err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	slices.Sort(paths)
	return paths, r.err
}

func summarize(entries map[string]entry, instances []string) map[string]any {
	lists := map[string][]string{
		"submitted": {}, "completed": {}, "resolved": {}, "unresolved": {}, "empty_patch": {}, "error": {},
		"infra_failure": {}, "ambiguous_failure": {},
	}
	reasons := map[string]string{}
	for _, id := range slices.Sorted(maps.Keys(entries)) {
		for _, list := range append(entries[id].lists, "submitted") {
			lists[list] = append(lists[list], id)
		}
		if reason := entries[id].reason; reason != "" {
			reasons[id] = reason
		}
	}
	incomplete := []string{}
	for _, id := range slices.Sorted(slices.Values(instances)) {
		if _, submitted := entries[id]; !submitted {
			incomplete = append(incomplete, id)
		}
	}
	summary := map[string]any{
		"schema_version": 2, "total_instances": len(instances), "incomplete_ids": incomplete,
		"failure_reasons": reasons,
	}
	for list, ids := range lists {
		summary[list+"_instances"], summary[list+"_ids"] = len(ids), ids
	}
	return summary
}

func indented(value any) string {
	encoded, _ := json.MarshalIndent(value, "", "    ") // it holds only texts, numbers and booleans
	return string(encoded) + "\n"
}
