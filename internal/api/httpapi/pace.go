package httpapi

import (
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/sandq/sandq/internal/api/memory"
	"github.com/sandq/sandq/limits"
)

// slowestRate, in bytes a second, is what a client must keep up while it sends or receives.
const slowestRate = 64 * limits.KiB

// pace enforces a minimum transfer rate, against slowloris clients. The client has a credit of
// time: waiting for it spends the credit and bytes earn it back, so neither a stall nor a trickle
// can hold a request for long.
type pace struct {
	credit, limit time.Duration
	setDeadline   func(time.Time) error
}

func (p *pace) move(transfer func([]byte) (int, error), data []byte) (int, error) {
	began := p.arm()
	n, err := transfer(data)
	earned := time.Duration(n) * time.Second / time.Duration(slowestRate)
	p.credit = min(p.credit-time.Since(began)+earned, p.limit)
	return n, err
}

func (p *pace) arm() time.Time {
	now := time.Now()
	_ = p.setDeadline(now.Add(p.credit)) // a closed connection fails the transfer too
	return now
}

type pacedBody struct {
	io.ReadCloser
	pace pace
	// err is sticky, so that no deadline is set after the body's end. net/http then reads the
	// connection to detect a disconnect, and would take a timeout for one.
	err error
}

func newPacedBody(w http.ResponseWriter, r *http.Request, patience time.Duration) *pacedBody {
	body := &pacedBody{
		ReadCloser: r.Body, pace: pace{patience, patience, http.NewResponseController(w).SetReadDeadline},
	}
	if r.ContentLength == 0 {
		body.err = io.EOF
	} else {
		body.pace.arm() // net/http drains a body that nobody reads
	}
	return body
}

func (b *pacedBody) Read(data []byte) (n int, _ error) {
	if b.err == nil {
		n, b.err = b.pace.move(b.ReadCloser.Read, data)
	}
	return n, b.err
}

type pacedWriter struct {
	http.ResponseWriter
	pace   pace
	budget *memory.Budget
	status int
	server *Server
	// stallsOf is the tenant, once the client may stall.
	stallsOf *string
}

func (s *Server) newPacedWriter(w http.ResponseWriter) *pacedWriter {
	// A receiver's progress shows only as socket buffers empty, in large steps.
	credit := 3 * s.config.Patience
	return &pacedWriter{
		ResponseWriter: w, pace: pace{credit, credit, http.NewResponseController(w).SetWriteDeadline},
		budget: s.budget, status: http.StatusOK, server: s,
	}
}

func (w *pacedWriter) WriteHeader(status int) {
	w.status = status
	w.pace.arm()
	w.ResponseWriter.WriteHeader(status)
}

func (w *pacedWriter) Write(data []byte) (written int, _ error) {
	if w.stallsOf != nil {
		err := w.writeThroughStalls(func() (err error) {
			written, err = w.ResponseWriter.Write(data)
			return err
		})
		return written, err
	}
	if size := limits.Bytes(len(data)); size > memory.SmallBody {
		w.budget.Add(-size)
		defer w.budget.Add(size)
	}
	for piece := range slices.Chunk(data, int(memory.SmallBody)) {
		n, err := w.pace.move(w.ResponseWriter.Write, piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// Unwrap serves [http.ResponseController].
func (w *pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
