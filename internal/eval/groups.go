package eval

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/eval/dataset"
	"github.com/sandq/sandq/internal/eval/judge"
)

const (
	// maxGroups bounds the groups; the samples of further ones are counted together.
	maxGroups = 1000
	// maxCompared is how many groups are compared in pairs.
	maxCompared = 12

	noLabel     = "(none)"
	otherGroups = "(other)"
)

// originFields say which model or run wrote a sample.
var originFields = []string{"model", "model_name", "model_id", modelField, "run"}

func labelsOf(fields *dataset.Fields, names []string) []string {
	const longest = 200
	labels := make([]string, len(names))
	for i, name := range names {
		value := fields.Peek(name)
		label := dataset.Label(value)
		if value.Kind() == '[' || value.Kind() == '{' {
			label = string(value)
		}
		labels[i] = judge.Clip(label, longest)
	}
	return labels
}

// label is the sample's value for a field of GroupBy, or else its problem's.
func (s *Sample) label(field int) (label string) {
	if field < len(s.labels) {
		label = s.labels[field]
	}
	if label == "" && s.task != nil && field < len(s.task.labels) {
		label = s.task.labels[field]
	}
	return label
}

func (s *Sample) group() string {
	fields := len(s.labels)
	if s.task != nil {
		fields = max(fields, len(s.task.labels))
	}
	labels := make([]string, fields)
	for i := range labels {
		labels[i] = cmp.Or(s.label(i), noLabel)
	}
	if s.file.name != "" {
		labels = slices.Insert(labels, 0, s.file.name)
	}
	return cmp.Or(strings.Join(labels, " / "), noLabel)
}

// GroupBoard is the samples that share a value.
type GroupBoard struct {
	Name string
	*Board
	file int
}

// Groups are in the order of their files, and then of their names.
func (t *Tally) Groups() []GroupBoard {
	return slices.SortedFunc(maps.Values(t.groups), func(a, b GroupBoard) int {
		return cmp.Or(cmp.Compare(a.file, b.file), strings.Compare(a.Name, b.Name))
	})
}

// groupBy names what the samples are grouped by, if anything.
func (t *Tally) groupBy() []string {
	if t.problems.ByFile {
		return append([]string{"file"}, t.problems.GroupBy...)
	}
	return t.problems.GroupBy
}

func (t *Tally) addToGroup(sample *Sample, verdict *judge.Verdict) {
	name := sample.group()
	if t.groups[name].Board == nil && len(t.groups) >= maxGroups {
		name = otherGroups
	}
	if t.groups[name].Board == nil {
		t.groups[name] = GroupBoard{name, new(newBoard(t.problems)), sample.file.index}
	}
	t.groups[name].add(sample.task, verdict)
	for i := range t.labelled {
		t.labelled[i] = t.labelled[i] || sample.label(i) != ""
	}
}

// Difference is one group's pass@k less another's, on the problems that both attempted.
type Difference struct {
	First    string     `json:"first"`
	Second   string     `json:"second"`
	K        int        `json:"k"`
	Problems int        `json:"problems"`
	Value    float64    `json:"difference"`
	Interval [2]float64 `json:"confidence_interval"`
}

// Differences compares each two complete groups that share problems.
func (t *Tally) Differences(ks []int) (differences []Difference) {
	groups := t.Groups()
	if len(groups) > maxCompared {
		return nil
	}
	for i, first := range groups {
		for _, second := range groups[i+1:] {
			for _, k := range ks {
				if gaps := first.gaps(second.Board, k); len(gaps) > 0 && first.Complete() && second.Complete() {
					differences = append(differences,
						Difference{first.Name, second.Name, k, len(gaps), mean(gaps), pairedInterval(gaps)})
				}
			}
		}
	}
	return differences
}

// gaps has the difference on each shared problem, or nothing if one has too few samples.
func (b *Board) gaps(other *Board, k int) (gaps []float64) {
	for _, t := range b.problems.inOrder {
		switch ours, theirs := b.byTask[t], other.byTask[t]; {
		case ours.all == 0 || theirs.all == 0:
		case min(ours.all, theirs.all) < k:
			return nil
		default:
			gaps = append(gaps, PassAtK(ours.all, ours.passed, k)-PassAtK(theirs.all, theirs.passed, k))
		}
	}
	return gaps
}
