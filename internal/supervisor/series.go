package supervisor

import (
	"context"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// RunSeries pipelines as many of the steps as fit in one Series frame, which may be none. The
// container must be clean. The steps must ask for a scrub, and have no files to collect and no live
// input. It reports whether the container is still clean.
//
// The supervisor runs ahead of its replies. So when done or a step's Output returns false, later
// steps may have run unreported, and an error cannot be attributed to any one step.
func (c *Conn) RunSeries(ctx context.Context, steps []Step, done func(Exit) (more bool)) (clean bool, _ error) {
	e := c.begin(ctx)
	defer e.end()
	request, count := e.encodeSeries(steps)
	if count == 0 {
		return true, nil
	}
	e.send(wire.Series, request)
	clean = true
	for i, wanted := 0, true; ; i++ {
		frame, err := e.next()
		switch {
		case err != nil:
			return false, e.failed(err)
		case frame.Kind == wire.SeriesEnd:
			return clean, nil
		case i == count || !clean:
			return false, e.failed(wire.ErrProtocol)
		}
		step := steps[i]
		if !wanted {
			step.Output = nil
		}
		answer, err := e.receiveFrom(frame, &step, nil)
		if err != nil {
			return false, e.failed(err)
		}
		clean = answer.Clean
		if wanted {
			wanted = done(answer.Exit) && !answer.refused
			if !wanted {
				e.stop(true)
			}
		}
	}
}

// encodeSeries encodes as many steps as fit. It stops at one that would change the supervisor's
// artifact cache: a series may end early, and the cache's state would then be unknown.
func (e *exchange) encodeSeries(steps []Step) (request []byte, count int) {
	c := e.conn
	for i := range steps {
		layout, origin, longer := steps[i].layout(&c.config), wire.Sent, request
		if c.hasKept(layout.repeated(&steps[i])) {
			origin = wire.Kept
		} else if c.keepsAny() {
			break
		}
		c.encode(&steps[i], &layout, origin, func(kind wire.Kind, payload []byte) {
			if len(longer) <= wire.LargestSeries {
				longer = wire.Append(longer, kind, e.id, payload)
			}
		})
		if len(longer) > wire.LargestSeries {
			break
		}
		request, count = longer, count+1
	}
	return request, count
}

func (c *Conn) keepsAny() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.kept) > 0
}
