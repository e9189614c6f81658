package eval

import (
	"strconv"

	"github.com/sandq/sandq/internal/eval/judge"
)

// Board counts the verdicts of some samples by task.
type Board struct {
	Samples, Passed, Unscored int
	// Exposed counts the verdicts of samples that could reach their tests, and ExposedPasses those that passed.
	Exposed, ExposedPasses int

	problems *Problems
	byTask   map[*task]attempts
	// shares sums the samples' shares of cases.
	shares float64
	// hasBase is true if some task has base and plus inputs.
	hasBase bool
}

type attempts struct{ all, passed, basePassed, unscored int }

func newBoard(problems *Problems) Board {
	return Board{problems: problems, byTask: map[*task]attempts{}}
}

func (b *Board) add(t *task, verdict *judge.Verdict) {
	counts := b.byTask[t]
	b.Samples++
	counts.all++
	switch verdict.Outcome {
	case judge.Passed:
		b.Passed++
		counts.passed++
	case judge.Unscored:
		b.Unscored++
		counts.unscored++
	}
	if verdict.Outcome == judge.Passed || verdict.Base == judge.StatusPass {
		counts.basePassed++
	}
	if verdict.Outcome != judge.Unscored && !verdict.Isolated {
		b.Exposed++
		if verdict.Outcome == judge.Passed {
			b.ExposedPasses++
		}
	}
	if verdict.Cases != nil {
		b.shares += verdict.Cases.Share
	}
	if t != nil {
		b.byTask[t], b.hasBase = counts, b.hasBase || t.computed
	}
}

// Complete reports whether every sample has its own verdict.
func (b *Board) Complete() bool { return b.Samples > 0 && b.Unscored == 0 }

// attempted is how many problems have a sample; scores are over these.
func (b *Board) attempted() int { return len(b.byTask) }

// Score is pass@k for one k.
type Score struct {
	K int
	// Base is true for the score on EvalPlus's base inputs alone.
	Base bool
	// Value counts unscored samples as failures, and Best counts them as passes.
	Value, Best float64
	// Interval is the 95% confidence interval of Value.
	Interval [2]float64
}

// Name is such as "pass@10".
func (s Score) Name() string {
	if s.Base {
		return "base " + s.key()
	}
	return s.key()
}

func (s Score) key() string { return "pass@" + strconv.Itoa(s.K) }

// Scores leaves out each k that is above some problem's number of samples.
// Base scores, if there are any, come last.
func (b *Board) Scores(ks []int) (scores []Score) {
	for _, base := range []bool{false, true} {
		for _, k := range ks {
			if (!base || b.hasBase) && b.attempted() > 0 && len(b.withFewerThan(k)) == 0 {
				scores = append(scores, b.score(k, base))
			}
		}
	}
	return scores
}

func (b *Board) score(k int, base bool) Score {
	var worst, best []float64
	samples := 0
	for _, t := range b.problems.inOrder { // in a fixed order, so that sums round alike
		if counts, found := b.byTask[t]; found {
			if base {
				counts.passed = counts.basePassed
			}
			worst = append(worst, PassAtK(counts.all, counts.passed, k))
			best = append(best, PassAtK(counts.all, counts.passed+counts.unscored, k))
			samples += counts.all
		}
	}
	return Score{K: k, Base: base, Value: mean(worst), Best: mean(best), Interval: Interval(worst, samples)}
}

// withFewerThan lists the attempted problems that have fewer than k samples.
func (b *Board) withFewerThan(k int) []string {
	return b.tasks(func(samples int) bool { return samples > 0 && samples < k })
}

func (b *Board) withoutSamples() []string {
	return b.tasks(func(samples int) bool { return samples == 0 })
}

func (b *Board) tasks(wanted func(samples int) bool) (ids []string) {
	for _, t := range b.problems.inOrder {
		if t.id != "" && wanted(b.byTask[t].all) {
			ids = append(ids, t.name())
		}
	}
	return ids
}
