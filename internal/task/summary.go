package task

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/internal/text"
)

// Summary is a run's score. It counts only the attempts that have a reward.
type Summary struct {
	Tasks    int `json:"tasks"`
	Attempts int `json:"attempts"`
	// Unscored attempts have no reward, and Kept ones come from an earlier run.
	Unscored int             `json:"unscored"`
	Kept     int             `json:"kept"`
	Outcomes map[Outcome]int `json:"outcomes"`
	// MeanReward is the mean of each task's mean, and nil if none has a reward.
	MeanReward *float64 `json:"mean_reward"`
	// PassAtK counts a reward of 1 as a pass, over the tasks that have k rewards.
	PassAtK map[int]float64 `json:"pass_at_k"`
	Seconds float64         `json:"seconds"`

	// interval is the 95% one of pass@1. firsts has the first result of each outcome.
	interval [2]float64
	firsts   map[Outcome]*Result
}

// summarize takes results in order, so many for each task.
func summarize(results []Result, attempts int) *Summary {
	s := &Summary{
		Tasks: len(results) / attempts, Attempts: len(results),
		Outcomes: map[Outcome]int{}, PassAtK: map[int]float64{}, firsts: map[Outcome]*Result{},
	}
	var means []float64
	chances := map[int][]float64{}
	for group := range slices.Chunk(results, attempts) {
		rewards, passed := s.count(group)
		if len(rewards) > 0 {
			means = append(means, mean(rewards))
		}
		for _, k := range slices.Compact([]int{1, attempts}) {
			if len(rewards) >= k {
				chances[k] = append(chances[k], eval.PassAtK(len(rewards), passed, k))
			}
		}
	}
	for k, each := range chances {
		s.PassAtK[k] = mean(each)
	}
	if len(means) > 0 {
		s.MeanReward, s.interval = new(mean(means)), eval.Interval(chances[1], s.Attempts-s.Unscored)
	}
	return s
}

// count adds one task's attempts.
func (s *Summary) count(group []Result) (rewards []float64, passed int) {
	for i := range group {
		result := &group[i]
		if s.Outcomes[result.Outcome]++; s.firsts[result.Outcome] == nil {
			s.firsts[result.Outcome] = result
		}
		if result.Reward == nil {
			s.Unscored++
			continue
		}
		if rewards = append(rewards, *result.Reward); *result.Reward >= 1 {
			passed++
		}
	}
	return rewards, passed
}

// String has the score, then a line for each outcome that occurred.
func (s *Summary) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s, %s\n", english.Plural(s.Tasks, "task", ""), english.Plural(s.Attempts, "attempt", ""))
	if s.MeanReward != nil {
		fmt.Fprintf(&out, "  %-19s %.3f\n", "mean reward", *s.MeanReward)
	}
	for _, k := range slices.Sorted(maps.Keys(s.PassAtK)) {
		fmt.Fprintf(&out, "  %-19s %.1f%%", fmt.Sprint("pass@", k), 100*s.PassAtK[k])
		if k == 1 {
			fmt.Fprintf(&out, "  (95%%: %.1f to %.1f)", 100*s.interval[0], 100*s.interval[1])
		}
		out.WriteByte('\n')
	}
	for _, outcome := range outcomes {
		first := s.firsts[outcome]
		if first == nil {
			continue
		}
		fmt.Fprintf(&out, "  %-19s %d", outcome, s.Outcomes[outcome])
		if first.Error != "" {
			cause := fmt.Sprintf("%s: %.300s", first.Task, strings.Join(strings.Fields(first.Error), " "))
			fmt.Fprintf(&out, "  (first: %s)", text.Printable(cause))
		}
		out.WriteByte('\n')
	}
	return out.String()
}
