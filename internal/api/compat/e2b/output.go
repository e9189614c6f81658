package e2b

import (
	"bytes"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/sandq/sandq/jobs"
)

// partialLineInterval is about how long the start of a line waits for its end, as in Jupyter.
const partialLineInterval = 200 * time.Millisecond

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
	// held is each stream's unsent end: a traceback, or part of a line.
	held     map[string]*strings.Builder
	received map[string]int
	// waited says that a stream's held text was already there at the last releasePartialLines.
	waited  map[string]bool
	holding bool
}

func newCellOutput() *cellOutput {
	return &cellOutput{
		more: make(chan struct{}, 1), received: map[string]int{}, waited: map[string]bool{},
		held: map[string]*strings.Builder{"stdout": {}, "stderr": {}},
	}
}

func textLine(stream, text string) line {
	return line{"type": stream, "text": text, "timestamp": time.Now().UnixNano()}
}

// add never blocks for long. It sends whole lines, since print writes a text and its newline apart.
func (o *cellOutput) add(chunk jobs.Chunk) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	held := o.held[chunk.Stream]
	held.Write(chunk.Data)
	o.received[chunk.Stream] += len(chunk.Data)
	if last := bytes.LastIndexByte(chunk.Data, '\n'); last >= 0 {
		o.release(chunk.Stream, held.Len()-len(chunk.Data)+last+1)
	}
}

// releasePartialLines lets a prompt or a progress bar be seen.
func (o *cellOutput) releasePartialLines() {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for stream, held := range o.held {
		if o.waited[stream] {
			o.release(stream, wholeCharacters(held.String()))
		}
		o.waited[stream] = held.Len() > 0
	}
}

// release makes a stream's held text ready up to cut, or up to a traceback. The caller has the mutex.
func (o *cellOutput) release(stream string, cut int) {
	if o.holding && stream == "stderr" {
		return
	}
	held := o.held[stream]
	text := held.String()
	if stream == "stderr" {
		if at := tracebackStart.FindStringIndex(text); at != nil {
			cut, o.holding = at[0], true
		}
	}
	if cut == 0 {
		return
	}
	o.ready, o.waited[stream] = append(o.ready, textLine(stream, text[:cut])), false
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
