package batch

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress owns stderr while a batch runs.
type progress struct {
	// total is 0 while unknown.
	total, admitted atomic.Int64
	queueFull       sync.Once

	mutex  sync.Mutex // guards stderr and bar
	stderr io.Writer
	bar    *progressbar.ProgressBar // nil unless stderr is a terminal
}

func newProgress(stderr io.Writer, unit string) *progress {
	if stderr == nil {
		stderr = io.Discard
	}
	p := &progress{stderr: stderr}
	if file, ok := stderr.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.bar = progressbar.NewOptions64(-1,
			progressbar.OptionSetWriter(stderr), progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString(unit),
			progressbar.OptionSetSpinnerChangeInterval(0), progressbar.OptionSetWidth(30),
			progressbar.OptionClearOnFinish())
	}
	return p
}

func (p *progress) unadmitted() int { return int(max(0, p.total.Load()-p.admitted.Load())) }

// advance counts one more job as done.
func (p *progress) advance() {
	if p.bar == nil {
		return
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if total := p.total.Load(); total > 0 && total != p.bar.GetMax64() {
		p.bar.ChangeMax64(total)
	}
	_ = p.bar.Add(1)
}

func (p *progress) notice(text string) {
	p.clear()
	p.mutex.Lock()
	defer p.mutex.Unlock()
	_, _ = fmt.Fprintf(p.stderr, "%s: %s\n", filepath.Base(os.Args[0]), text)
}

func (p *progress) clear() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
