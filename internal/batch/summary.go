package batch

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/sandq/sandq/jobs"
)

// Summary counts a batch's results.
type Summary struct {
	Total int
	// Kept is how many of Total come from an earlier run.
	Kept     int
	ByStatus map[jobs.Status]int
	// WrongAnswers counts the jobs that succeeded but did not pass their tests.
	WrongAnswers int
	// Causes has the first reason given for each status that is not a verdict.
	Causes  map[jobs.Status]string
	Elapsed time.Duration

	started time.Time
}

// Add counts a result.
func (s *Summary) Add(result *jobs.Result) {
	if s.ByStatus == nil {
		s.ByStatus, s.Causes = map[jobs.Status]int{}, map[jobs.Status]string{}
	}
	s.Total++
	s.ByStatus[result.Status]++
	if result.Status == jobs.Succeeded && result.Passed != nil && !*result.Passed {
		s.WrongAnswers++
	}
	if !result.Status.IsVerdict() && s.Causes[result.Status] == "" {
		s.Causes[result.Status] = result.Error
	}
}

// WithoutVerdict counts the jobs whose status is not their program's own.
func (s Summary) WithoutVerdict() (count int) {
	for status, n := range s.ByStatus {
		if !status.IsVerdict() {
			count += n
		}
	}
	return count
}

// String has a headline, then a line for each status that occurred.
func (s Summary) String() string {
	var text strings.Builder
	text.WriteString(english.Plural(s.Total, "job", ""))
	if s.Elapsed > 0 {
		fmt.Fprintf(&text, " in %v", s.Elapsed.Round(10*time.Millisecond))
		if ran := s.Total - s.Kept - s.WithoutVerdict(); ran > 1 {
			fmt.Fprintf(&text, " (%.1f a second)", float64(ran)/s.Elapsed.Seconds())
		}
	}
	if s.Kept > 0 {
		fmt.Fprintf(&text, "; kept %s from an earlier run", english.Plural(s.Kept, "result", ""))
	}
	for _, status := range jobs.Statuses() {
		if s.ByStatus[status] == 0 {
			continue
		}
		fmt.Fprintf(&text, "\n  %-21s %*d", status, len(fmt.Sprint(s.Total)), s.ByStatus[status])
		if status == jobs.Succeeded && s.WrongAnswers > 0 {
			fmt.Fprintf(&text, "  (%d with a wrong answer)", s.WrongAnswers)
		}
		if cause := s.Causes[status]; cause != "" {
			fmt.Fprintf(&text, "  (first: %.300s)", strings.Join(strings.Fields(cause), " "))
		}
	}
	return text.String()
}

func (s Summary) ended() Summary {
	s.Elapsed = time.Since(s.started)
	return s
}

// settled reports whether a rerun would add nothing. It is false for a run with no verdict at all,
// which is more likely a mistake than meant to replace the earlier results.
func (s Summary) settled() bool {
	return s.WithoutVerdict() == s.ByStatus[jobs.Rejected] && s.WithoutVerdict() < s.Total
}
