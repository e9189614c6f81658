package supervisor

import (
	"context"
	"encoding/binary"
	"fmt"
)

// largestSeries mirrors python/_sandq/wire.py.
const largestSeries = 256 << 10

// RunSeries runs, in one exchange, as many of the steps as fit in it, which
// may be none. They must ask for a scrub and collect nothing.
//
// The supervisor runs ahead of its replies. So when done or a step's Output
// returns false, later steps may have run unreported, and an error cannot be
// laid at any one step's door. It reports whether the container is still clean.
func (c *Conn) RunSeries(ctx context.Context, steps []Step, done func(Exit) (more bool)) (clean bool, _ error) {
	request, count := c.encodeSeries(steps)
	if count == 0 {
		return !c.used, nil
	}
	stopper := stopper{conn: c}
	defer stopper.finish()
	err := stopper.begin(ctx, request, nil)
	for i, wanted := 0, true; err == nil; i++ {
		if kind, _ := c.stdout.Peek(1); len(kind) == 1 && kind[0] == frameSeriesEnd {
			_, _, err = readFrame(c.stdout)
			break
		} else if i == count {
			err = errProtocol
			break
		}
		step := steps[i]
		if !wanted {
			step.Output = nil
		}
		var answer reply
		if answer, err = c.receive(&step, &stopper); err == nil && wanted {
			if wanted = done(answer.Exit) && !answer.refused; !wanted {
				stopper.stop()
			}
		}
	}
	if err != nil {
		return false, fmt.Errorf("the supervisor's stream ended: %w", err)
	}
	return !c.used, nil
}

func (c *Conn) encodeSeries(steps []Step) (request []byte, count int) {
	request = make([]byte, headerSize)
	for i := range steps {
		// The series ends at a step that leaves the container unclean.
		longer := append(append(request, steps[i].encode(&c.config, !c.used)...), steps[i].Stdin...)
		if len(longer)-headerSize > largestSeries {
			break
		}
		request, count = longer, count+1
	}
	request[0] = requestSeries
	binary.LittleEndian.PutUint32(request[2:], uint32(len(request)-headerSize))
	return request, count
}
