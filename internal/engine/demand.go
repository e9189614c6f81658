package engine

import (
	"sync/atomic"

	"github.com/sandq/sandq/internal/supervisor"
)

// PythonDemand says whether a sandbox's new containers should start their zygote before any step needs it.
// That costs as much as all the rest of a container with no daemon, and jobs in other languages never use it.
type PythonDemand struct {
	// others counts the steps since the last in Python.
	others atomic.Int64
}

// Of is the demand that counts for a request. An image that a job picked has its own: only its zygote
// shows whether it lacks .pyc files.
func (d *PythonDemand) Of(r Request) *PythonDemand {
	if r.Image != "" {
		return new(PythonDemand)
	}
	return d
}

func (d *PythonDemand) note(step *supervisor.Step) {
	if step.Mode == supervisor.Python || step.Mode == supervisor.Cell {
		d.others.Store(0)
	} else {
		d.others.Add(1)
	}
}

// apply leaves the zygote to a container's first Python step, after a run of steps without one. One that
// preloads modules is always started: that may take long, and its failure is the container's.
func (d *PythonDemand) apply(config supervisor.Config) supervisor.Config {
	const run = 8
	if d.others.Load() >= run && len(config.Preload) == 0 {
		config.Zygote = false
	}
	return config
}
