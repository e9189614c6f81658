package engine

import (
	"context"
	"time"

	"github.com/sandq/sandq/limits"
)

const (
	// How often usage is polled: busyInterval while a machine runs a job, and for idleInterval after it
	// started a process or wrote to its disk; otherwise idleInterval.
	busyInterval, idleInterval = 250 * time.Millisecond, 2 * time.Second
	longestMeasurement         = 2 * time.Minute
	// idleHeadroom is added to an idle container's reservation, on top of 125% of its measured memory.
	idleHeadroom = 16 * limits.MiB
)

// Measure reads the container's usage now, and starts polling it: a session's background processes
// can grow while it is idle.
func (c *Container) Measure() {
	c.monitoring.Do(func() { c.background.Go(c.monitor) })
	c.readUsage()
}

// IdleMemory is the memory to reserve for the container and its services while it runs no job. It
// is zero until [Container.Measure], and if the container cannot report its usage.
func (c *Container) IdleMemory() limits.Bytes {
	used, budget := limits.Bytes(c.memory.Load()), c.parts.Request.Budget.Memory
	if used == 0 {
		return 0
	}
	return c.parts.Footprint - budget + min(budget, used+used/4+idleHeadroom)
}

// readUsage skips a reading that fails: that says nothing of the container.
func (c *Container) readUsage() (_ Sample, read bool) {
	_, l, _ := c.current()
	if l == nil || c.frozen.Load() {
		return Sample{}, false
	}
	ctx, cancel := context.WithTimeout(c.life, longestMeasurement)
	defer cancel()
	usage, err := l.conn.Usage(ctx)
	if err != nil {
		return Sample{}, false
	}
	c.memory.Store(int64(min(usage.Memory, c.parts.Request.Budget.Memory)))
	c.meter.observe(usage.CPU)
	if c.disk != nil {
		c.disk.note(ctx, usage)
	}
	return c.record(&usage), true
}

func (c *Container) monitor() {
	for last := time.Now(); ; {
		interval := idleInterval
		if c.disk != nil && c.disk.isBusy() {
			interval = busyInterval
		}
		select {
		case <-c.life.Done():
			return
		case <-c.jobBegan:
		case <-time.After(interval - time.Since(last)):
			c.readUsage()
			if c.disk != nil {
				c.disk.review(c.life)
			}
			last = time.Now()
		}
	}
}

// wakeMonitor is for a machine that starts a program.
func (c *Container) wakeMonitor() {
	c.disk.activeAt.Store(new(time.Now()))
	c.disk.ran.Store(true)
	select {
	case c.jobBegan <- struct{}{}:
	default:
	}
}

// watchJob returns a context that is cancelled if a machine exceeds its disk budget. Call ended
// after the step.
func (c *Container) watchJob(ctx context.Context) (_ context.Context, ended func()) {
	if c.disk == nil {
		return ctx, func() {}
	}
	ctx, stop := context.WithCancel(ctx)
	disk := c.disk
	disk.overrun.Store(false) // an earlier overrun was not this job's doing
	disk.stopJob.Store(&stop)
	c.wakeMonitor()
	return ctx, func() {
		c.readUsage()
		disk.stopJob.Store(nil)
		stop()
	}
}
