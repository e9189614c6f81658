package engine

import (
	"sync"
	"time"
)

// meter counts what a container has used since it was last asked.
type meter struct {
	mu sync.Mutex
	// cpu is the container's latest total, of which taken has been given out.
	cpu, taken time.Duration
	// inherited is set until the first reading of a resumed container, whose former owner has counted that much.
	inherited bool
	// since is how far memory has been counted.
	since time.Time
}

func (m *meter) observe(cpu time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.inherited {
		m.taken, m.inherited = cpu, false
	}
	m.cpu = max(m.cpu, cpu)
}

// TakeSpent returns the processor time and the memory over time that the container has used since the last call,
// going by [Container.Measure]. A frozen container keeps the memory that it last had.
func (c *Container) TakeSpent() (cpu time.Duration, byteSeconds float64) {
	m, now := &c.meter, time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	cpu, m.taken = m.cpu-m.taken, m.cpu
	if m.since.IsZero() {
		m.since = now
	}
	// Until its first reading, the time is kept for that one.
	if memory := c.memory.Load(); memory > 0 {
		byteSeconds = float64(memory) * now.Sub(m.since).Seconds()
		m.since = now
	}
	return cpu, byteSeconds
}
