package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// A container keeps a sample for each sampleInterval of about the last hour.
const sampleInterval, maxSamples = 5 * time.Second, 720

// Sample is what a session's container used at one time, by its own report.
type Sample struct {
	At time.Time `json:"at"`
	// CPU is the cores that it used on average since the sample before.
	CPU    float64      `json:"cpu"`
	Memory limits.Bytes `json:"memory_bytes"`
	Cache  limits.Bytes `json:"cache_bytes"`
	// Disk is a machine's size when it was last measured. For any other container it is what /tmp holds.
	Disk limits.Bytes `json:"disk_bytes"`
}

// history has a container's samples, oldest first.
type history struct {
	mu      sync.Mutex
	samples []Sample
	// cpu is the container's total at the last of them.
	cpu time.Duration
}

// record returns a reading as a sample, and keeps it if one is due.
func (c *Container) record(usage *supervisor.Usage) Sample {
	budget, h := c.parts.Request.Budget, &c.history
	sample := Sample{
		At: time.Now(), Memory: min(usage.Memory, budget.Memory), Cache: min(usage.Cache, budget.Memory), Disk: usage.Scratch,
	}
	if c.disk != nil {
		sample.Disk = limits.Bytes(c.disk.known.Load())
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.samples) > 0 {
		elapsed := sample.At.Sub(h.samples[len(h.samples)-1].At)
		sample.CPU = min(budget.CPU, float64(max(0, usage.CPU-h.cpu))/float64(max(1, elapsed)))
		if elapsed < sampleInterval {
			return sample
		}
	}
	h.samples, h.cpu = append(h.samples[max(0, len(h.samples)+1-maxSamples):], sample), usage.CPU
	return sample
}

// Samples returns what the container has used since [Container.Measure], oldest first, and last what it
// uses now. It measures a machine's disk, which may take seconds.
func (c *Container) Samples(ctx context.Context) []Sample {
	if c.disk != nil {
		c.disk.refresh(ctx)
	}
	now, read := c.readUsage()
	c.history.mu.Lock()
	defer c.history.mu.Unlock()
	samples := slices.Clone(c.history.samples)
	if read && now.At.After(samples[len(samples)-1].At) {
		samples = append(samples, now)
	}
	return samples
}
