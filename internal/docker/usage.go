package docker

import (
	"context"
	"time"

	"github.com/sandq/sandq/limits"
)

const (
	// Usage is read at the first interval while a machine runs a job, and otherwise at the second.
	busyInterval, idleInterval = 250 * time.Millisecond, 2 * time.Second
	// An idle container counts for what it uses, a quarter more, and this.
	idleHeadroom = 16 * limits.MiB
)

// Measure reads what the container uses, and from the first call on keeps doing so:
// a session's background processes grow while it is idle.
func (c *Container) Measure() {
	c.monitoring.Do(func() { c.background.Go(c.monitor) })
	c.readUsage()
}

// IdleMemory is what to set aside for the container and its services while it
// runs no job. It is zero until [Container.Measure], and where the engine does not tell.
func (c *Container) IdleMemory() limits.Bytes {
	used, budget := limits.Bytes(c.memory.Load()), c.request.Budget.Memory
	if used == 0 {
		return 0
	}
	return c.topology.Footprint(c.request) - budget + min(budget, used+used/4+idleHeadroom)
}

func (c *Container) readUsage() {
	ctx, cancel := context.WithTimeout(c.life, callTimeout)
	defer cancel()
	usage, err := c.conn.Usage(ctx)
	if err != nil {
		return
	}
	c.memory.Store(int64(min(usage.Memory, c.request.Budget.Memory)))
	if c.machine != nil {
		c.machine.disk.note(ctx, usage.DiskUsed)
	}
}

func (c *Container) monitor() {
	for {
		interval := idleInterval
		if c.machine != nil && c.machine.disk.stopJob.Load() != nil {
			interval = busyInterval
		}
		select {
		case <-c.life.Done():
			return
		case <-c.jobBegan:
		case <-time.After(interval):
			if c.readUsage(); c.machine != nil {
				c.machine.disk.review(c.life)
			}
		}
	}
}

// watchJob has a machine's step stopped if it fills the disk. The caller calls ended after the step.
func (c *Container) watchJob(ctx context.Context) (_ context.Context, ended func()) {
	if c.machine == nil {
		return ctx, func() {}
	}
	ctx, stop := context.WithCancel(ctx)
	disk := c.machine.disk
	disk.overrun.Store(false) // that was a background process's doing
	disk.stopJob.Store(&stop)
	disk.ranJob.Store(true)
	select {
	case c.jobBegan <- struct{}{}:
	default:
	}
	return ctx, func() {
		c.readUsage()
		disk.stopJob.Store(nil)
		stop()
	}
}
