package eval

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/sandq/sandq/internal/batch"
)

// mostNames bounds each list of names that samples can add to.
const mostNames = 100

// Tally counts verdicts, in memory that does not grow with the samples.
type Tally struct {
	Samples   int
	ByOutcome map[Outcome]int
	// Run is the summary of the batch.
	Run batch.Summary

	problems  *Problems
	byProblem map[*problem]attempts
	// unknownTasks and missingModules count the samples for each name.
	unknownTasks, missingModules names
	// unscored has the first few reasons why a sample has no verdict.
	unscored []string
}

type attempts struct{ all, passed, unscored int }

func newTally(problems *Problems) *Tally {
	return &Tally{problems: problems, ByOutcome: map[Outcome]int{}, byProblem: map[*problem]attempts{}}
}

// missingModule knows the words of Python, Node and GCC.
var missingModule = regexp.MustCompile(
	`No module named '([\w-]+)|Cannot find module '([\w@/.-]+)'|fatal error: ([\w/.+-]+): No such file`)

func (t *Tally) add(sample *Sample, verdict Verdict) {
	t.Samples++
	t.ByOutcome[verdict.Outcome]++
	if sample.problem == nil && sample.id != "" {
		t.unknownTasks.add(sample.id)
		return
	}
	counts := t.byProblem[sample.problem]
	counts.all++
	switch verdict.Outcome {
	case Passed:
		counts.passed++
	case Unscored:
		counts.unscored++
		const mostReasons = 5
		if len(t.unscored) < mostReasons && !slices.Contains(t.unscored, verdict.Result) {
			t.unscored = append(t.unscored, verdict.Result)
		}
	default:
		if match := missingModule.FindStringSubmatch(verdict.Result + "\n" + verdict.Details); match != nil {
			t.missingModules.add(match[1] + match[2] + match[3])
		}
	}
	if sample.problem != nil {
		t.byProblem[sample.problem] = counts
	}
}

// Complete reports whether every sample has its own verdict.
func (t *Tally) Complete() bool { return t.Samples > 0 && t.ByOutcome[Unscored] == 0 }

// attempted is how many problems have a sample; scores are over these.
func (t *Tally) attempted() int { return len(t.byProblem) }

// Score is pass@k for one k.
type Score struct {
	K int
	// Value counts unscored samples as failures, and Best counts them as passes.
	Value, Best float64
	// Interval is the 95% confidence interval of Value.
	Interval [2]float64
}

// Name is such as "pass@10".
func (s Score) Name() string { return "pass@" + strconv.Itoa(s.K) }

// Scores leaves out each k that is above some problem's number of samples.
func (t *Tally) Scores(ks []int) (scores []Score) {
	for _, k := range ks {
		if t.attempted() == 0 || len(t.withFewerThan(k)) > 0 {
			continue
		}
		var worst, best []float64
		samples := 0
		for _, p := range t.problems.inOrder { // in a fixed order, so that sums round alike
			if counts, found := t.byProblem[p]; found {
				worst = append(worst, passAtK(counts.all, counts.passed, k))
				best = append(best, passAtK(counts.all, counts.passed+counts.unscored, k))
				samples += counts.all
			}
		}
		scores = append(scores, Score{K: k, Value: mean(worst), Best: mean(best), Interval: interval(worst, samples)})
	}
	return scores
}

// withFewerThan lists the attempted problems that have fewer than k samples.
func (t *Tally) withFewerThan(k int) []string {
	return t.tasks(func(samples int) bool { return samples > 0 && samples < k })
}

func (t *Tally) withoutSamples() []string {
	return t.tasks(func(samples int) bool { return samples == 0 })
}

func (t *Tally) tasks(wanted func(samples int) bool) (ids []string) {
	for _, p := range t.problems.inOrder {
		if p.id != "" && wanted(t.byProblem[p].all) {
			ids = append(ids, p.id)
		}
	}
	return ids
}

// names keeps the first few different names, and counts every mention.
type names struct {
	first    []string
	mentions int
}

func (n *names) add(name string) {
	const longest = 100
	n.mentions++
	if name = Clip(name, longest); len(n.first) < mostNames && !slices.Contains(n.first, name) {
		n.first = append(n.first, name)
	}
}
