package judge

import (
	"strconv"
	"strings"
)

// The kinds of line that harness/evalplus.py writes for a call.
const (
	returned  = "="
	accepted  = "+"
	refused   = "-"
	raised    = "raised"
	tooSlow   = "slow"
	killed    = "killed"
	ended     = "ended"
	notLoaded = "unloaded"

	// noDigest stands for a result that is not plain data.
	noDigest = "?"
)

// The lines that end a suite.
const (
	finished  = "finished"
	outOfTime = "timeout"
	paused    = "paused"
)

type call struct {
	kind, digest, numbers, text string
	// seconds is the reference's CPU time.
	seconds float64
}

type suite struct {
	calls []call
	// end is empty if the harness itself was stopped.
	end string
}

func readSuites(output string) (suites [2]suite) {
	s := 0
	for line := range strings.Lines(output) {
		line, whole := strings.CutSuffix(line, "\n")
		if !whole || s == len(suites) {
			break
		}
		if line == finished || line == outOfTime || line == paused {
			suites[s].end = line
			s++
			continue
		}
		var c call
		var seconds string
		for _, field := range []*string{&c.kind, &c.digest, &c.numbers, &c.text, &seconds} {
			*field, line, _ = strings.Cut(line, "\t")
		}
		if seconds != "" {
			c.seconds, _ = strconv.ParseFloat(seconds, 64)
		}
		suites[s].calls = append(suites[s].calls, c)
	}
	return suites
}

// Reusable reports whether nothing is cut from what [EvalPlus.Expected] returned.
func (*EvalPlus) Reusable(expected string) bool { return readSuites(expected)[1].end == finished }
