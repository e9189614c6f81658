package e2b

import (
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/sandq/sandq/jobs"
)

// tracebackStart finds the first line of what may be an uncaught exception's report.
var tracebackStart = regexp.MustCompile(`(?m)(Traceback \(most recent call last\):|^  \+ Exception Group Traceback|^  File ")`)

// cellOutput turns a cell's live output into lines. The job's output limit bounds what it holds.
//
// sandq prints an uncaught exception on stderr, and E2B reports it only as an error.
// So stderr is held back from the start of a traceback, until the result says which it was.
type cellOutput struct {
	// more says that take may have something.
	more chan struct{}

	mutex sync.Mutex // guards the rest
	ready []line
	// held is each stream's unsent end: a traceback, or part of a character.
	held     map[string]*strings.Builder
	received map[string]int
	holding  bool
}

func newCellOutput() *cellOutput {
	return &cellOutput{
		more: make(chan struct{}, 1), received: map[string]int{},
		held: map[string]*strings.Builder{"stdout": {}, "stderr": {}},
	}
}

func textLine(stream, text string) line {
	return line{"type": stream, "text": text, "timestamp": time.Now().UnixNano()}
}

// add never blocks for long.
func (o *cellOutput) add(chunk jobs.Chunk) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	held := o.held[chunk.Stream]
	held.Write(chunk.Data)
	o.received[chunk.Stream] += len(chunk.Data)
	if o.holding && chunk.Stream == "stderr" {
		return
	}
	text := held.String()
	cut := wholeCharacters(text)
	if chunk.Stream == "stderr" {
		if at := tracebackStart.FindStringIndex(text); at != nil {
			cut, o.holding = at[0], true
		}
	}
	if cut == 0 {
		return
	}
	o.ready = append(o.ready, textLine(chunk.Stream, text[:cut]))
	held.Reset()
	held.WriteString(text[cut:])
	select {
	case o.more <- struct{}{}:
	default:
	}
}

// wholeCharacters is the length of text without a last character that is yet to be completed.
func wholeCharacters(text string) int {
	for start := len(text) - 1; start >= 0 && start > len(text)-utf8.UTFMax; start-- {
		if utf8.RuneStart(text[start]) {
			if !utf8.FullRuneInString(text[start:]) {
				return start
			}
			break
		}
	}
	return len(text)
}

func (o *cellOutput) take() (lines []line) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	lines, o.ready = o.ready, nil
	return lines
}

// finish returns the rest, with whatever the result has that did not come live.
func (o *cellOutput) finish(result *jobs.Result) []line {
	lines := o.take()
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for _, whole := range []struct {
		stream, text string
		exact        []byte
	}{{"stdout", result.Stdout, result.StdoutBase64}, {"stderr", result.Stderr, result.StderrBase64}} {
		if whole.exact != nil {
			whole.text = string(whole.exact)
		}
		rest := o.held[whole.stream].String() + whole.text[min(o.received[whole.stream], len(whole.text)):]
		if whole.stream == "stderr" && result.Exception != nil {
			rest = strings.TrimSuffix(rest, result.Exception.Traceback)
		}
		if rest != "" {
			lines = append(lines, textLine(whole.stream, rest))
		}
	}
	return lines
}
