package httpapi

import (
	"net/http"
	"sync"
	"time"
)

// maxStalls is how many followers of one tenant may have stopped reading at once. Each holds a page of output.
const maxStalls = 256

// AllowStalls lets the client stop reading for as long as it likes. A process waits for its follower, who
// may do other work first.
func (w *pacedWriter) AllowStalls(tenant string) { w.stallsOf = &tenant }

// writeThroughStalls has no deadline, unless the tenant has too many stalls or the server is shutting down.
func (w *pacedWriter) writeThroughStalls(write func() error) error {
	_ = w.pace.setDeadline(time.Time{})
	written := make(chan struct{})
	var watching sync.WaitGroup
	watching.Add(1)
	timer := time.AfterFunc(w.pace.limit, func() {
		defer watching.Done()
		if leave := w.server.stalls.TryEnter(*w.stallsOf, maxStalls); leave != nil {
			defer leave()
			select {
			case <-written:
				return
			case <-w.server.draining.Done():
			}
		}
		_ = w.pace.setDeadline(time.Now())
	})
	err := write()
	close(written)
	if !timer.Stop() {
		watching.Wait()
	}
	w.pace.arm() // for what the server writes by itself
	return err
}

// FlushError serves [http.ResponseController].
func (w *pacedWriter) FlushError() error {
	flush := http.NewResponseController(w.ResponseWriter).Flush
	if w.stallsOf != nil {
		return w.writeThroughStalls(flush)
	}
	return flush()
}
