package eval

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/format"
	"github.com/sandq/sandq/internal/eval/judge"
	"github.com/sandq/sandq/internal/eval/swebench"
	"github.com/sandq/sandq/jobs"
)

// The fields of a prediction, beside its instance_id.
const patchField, modelField = "model_patch", "model_name_or_path"

// Instances lists the ids of the problems that are SWE-bench's.
func (ps *Problems) Instances() (ids []string) {
	for _, t := range ps.inOrder {
		if t.patched {
			ids = append(ids, t.id)
		}
	}
	return ids
}

// requireMachine says once what every job would be rejected for.
func (ps *Problems) requireMachine(policy *jobs.Policy) error {
	known := policy.Image != "" // once a worker has come
	if !known || policy.Profile == jobs.ProfileMachine || !slices.Equal(ps.Formats(), []string{format.SWEBench}) {
		return nil
	}
	return fmt.Errorf("SWE-bench needs a sandbox with profile: machine and allowed_images, and %q is not one; "+
		"choose one with --sandbox, as docs/evaluate/swe-bench.md shows", policy.Sandbox)
}

func hasPatch(fields *dataset.Fields) bool {
	return slices.ContainsFunc(fields.Members, func(m dataset.Member) bool { return m.Is(patchField) })
}

// keyedPredictions reads an object that has predictions by their ids. It returns nil for any other.
func keyedPredictions(byID *dataset.Fields) iter.Seq[jsontext.Value] {
	isPrediction := func(m dataset.Member) bool {
		fields, err := dataset.Parse(m.Value)
		return err == nil && hasPatch(fields)
	}
	if byID.Peek(format.InstanceID) != nil || byID.Peek(format.IDFields...) != nil ||
		!slices.ContainsFunc(byID.Members, isPrediction) {
		return nil
	}
	return func(yield func(jsontext.Value) bool) {
		for _, prediction := range byID.Members {
			members := membersOf(prediction.Value, patchField)
			if fields, err := dataset.Parse(prediction.Value); err != nil || fields.Peek(format.InstanceID) == nil {
				members = slices.Insert(members, 0, member(format.InstanceID, prediction.Key))
			}
			if !yield(object(members)) {
				return
			}
		}
	}
}

// emptyPatch is true of a prediction that has its verdict without running.
func (s *Sample) emptyPatch() bool {
	return s.err == nil && s.task != nil && s.task.patched && s.text == ""
}

// addToReports takes a verdict that still has its log, unless it is kept from an earlier run.
func (r *run) addToReports(sample *Sample, verdict *judge.Verdict, kept bool) {
	if r.Reports == nil || sample.task == nil || !sample.task.patched {
		return
	}
	prediction := &swebench.Prediction{
		Run: r.RunID(sample.source), Model: sample.model, ID: sample.task.id, Kept: kept,
		Patch: cmp.Or(sample.code.Text, sample.text), Grade: *cmp.Or(verdict.SWEBench, &swebench.Grade{}),
		TimedOut: verdict.Outcome == judge.TimedOut,
	}
	if verdict.Outcome == judge.Unscored {
		prediction.Unscored = strings.TrimPrefix(verdict.Reason, "not scored: ")
	}
	if sample.err == nil {
		if problem, err := r.Problems.load(sample.task); err == nil {
			prediction.Instance = &problem.Tests.(*judge.SWEBench).Instance
		}
	}
	r.Reports.Add(prediction)
}
