package eval

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/sandq/sandq/jobs"
)

// JSON is the summary for programs. In an incomplete one each pass@k is null,
// so that no script takes it for the score.
func (t *Tally) JSON(ks []int) map[string]any {
	ranges, rangesKey := map[string][2]float64{}, "confidence_intervals"
	if !t.Complete() {
		rangesKey = "bounds"
	}
	summary := map[string]any{
		"format": formatVersion, "complete": t.Complete(), "samples": t.Samples, "passed": t.ByOutcome[Passed],
		"problems": t.attempted(), "outcomes": t.ByOutcome, rangesKey: ranges,
		"unknown_task_ids":         append([]string{}, t.unknownTasks.first...),
		"missing_modules":          append([]string{}, t.missingModules.first...),
		"problems_without_samples": append([]string{}, t.withoutSamples()...),
	}
	for _, score := range t.Scores(ks) {
		if t.Complete() {
			summary[score.Name()], ranges[score.Name()] = score.Value, score.Interval
		} else {
			summary[score.Name()], ranges[score.Name()] = nil, [2]float64{score.Value, score.Best}
		}
	}
	return summary
}

// Percent writes a score for people.
func Percent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }

// Describe words a score, and what is uncertain about it.
func (t *Tally) Describe(score Score) (value, doubt string) {
	if t.Complete() {
		return Percent(score.Value), "95% confidence interval " + Percent(score.Interval[0]) + " to " + Percent(score.Interval[1])
	}
	return "incomplete", Percent(score.Value) + " if the unscored samples fail, " + Percent(score.Best) + " if they pass"
}

// Headline counts the samples and the problems.
func (t *Tally) Headline() string {
	return english.Plural(t.Samples, "sample", "") + " of " + english.Plural(t.attempted(), "problem", "")
}

// Text is the summary for people.
func (t *Tally) Text(ks []int) string {
	var text strings.Builder
	for _, score := range t.Scores(ks) {
		value, doubt := t.Describe(score)
		fmt.Fprintf(&text, "%-9s %6s  (%s)\n", score.Name(), value, doubt)
	}
	text.WriteString(t.Headline() + "\n")
	for _, outcome := range Outcomes() {
		if count := t.ByOutcome[outcome]; count > 0 {
			fmt.Fprintf(&text, "  %-21s %*d\n", outcome, len(strconv.Itoa(t.Samples)), count)
		}
	}
	return text.String()
}

// Warnings name whatever makes the score mean less than it seems to. A k that
// no problem has enough samples for is worth a warning only if it was asked for.
func (t *Tally) Warnings(ks []int, asked bool) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if unusable := t.problems.unusable; len(unusable) > 0 {
		warn("%s of the problem file cannot be used; the first is %s", english.Plural(len(unusable), "record", ""), unusable[0])
	}
	if unknown := t.unknownTasks; unknown.mentions > 0 {
		warn("the problem file lacks the task of %s: %s", english.Plural(unknown.mentions, "sample", ""), list(unknown.first))
	}
	if ids := t.withoutSamples(); len(ids) > 0 {
		warn("the score leaves out %s with no samples: %s", english.Plural(len(ids), "problem", ""), list(ids))
	}
	for _, k := range ks {
		if ids := t.withFewerThan(k); len(ids) > 0 && (asked || len(ids) < t.attempted()) {
			warn("pass@%d is left out: it needs %d samples of each problem, and there are fewer of %s", k, k, list(ids))
		}
	}
	if missing := t.missingModules; missing.mentions > 0 {
		warn("%s failed for a module or header that the image lacks: %s. If real ones, install them in a Dockerfile "+
			"(such as RUN pip install NAME), and name its image with --image or its folder as the sandbox's docker_path",
			english.Plural(missing.mentions, "sample", ""), list(missing.first))
	}
	for _, reason := range t.unscored {
		warn("%s", strings.Join(strings.Fields(reason), " "))
	}
	if t.Run.ByStatus[jobs.Expired] > 0 {
		warn("a sample's wait, compilation and cases must together fit in the sandbox's timeout_seconds; " +
			"raise it in sandq.yaml, or run fewer samples at once")
	}
	return warnings
}

func list(names []string) string {
	const shown = 10
	quoted := make([]string, min(len(names), shown))
	for i := range quoted {
		quoted[i] = fmt.Sprintf("%.100q", names[i])
	}
	if len(names) > shown {
		quoted = append(quoted, "…")
	}
	return strings.Join(quoted, ", ")
}
