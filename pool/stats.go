package pool

import (
	"maps"
	"time"

	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
	"github.com/sandq/sandq/warmpool"
)

// Stats is a snapshot of a pool.
type Stats struct {
	Slots, Busy int
	// Queued counts the jobs that wait for a slot.
	Queued int
	// Strays counts the containers whose removal failed and is being retried.
	Strays int
	// MemoryAllowance and MemoryPromised, the part of it that containers have reserved, are summed
	// over engines.
	MemoryAllowance, MemoryPromised limits.Bytes
	Sandboxes                       map[string]SandboxStats
}

// SandboxStats counts one sandbox's containers.
type SandboxStats struct {
	Spares, IdleBatch, Scopes, MaxScopes int
	// WarmHits, ColdStarts and Evictions count from the pool's start.
	WarmHits, ColdStarts, Evictions uint64
	// Waiting counts the jobs that have a slot and wait for memory, or for room for
	// their scope. Waits and WaitTime sum such waits from the pool's start.
	Waiting  int
	Waits    uint64
	WaitTime time.Duration
	// Leased counts the Scopes that cannot be evicted, and Room how many more could be leased.
	Leased, Room int
	// Endings counts, from the pool's start, why scopes have lost their containers.
	Endings map[warmpool.Ending]uint64
}

// Stats returns a snapshot.
func (p *Pool) Stats() Stats {
	stats := Stats{Slots: p.config.Concurrency, Sandboxes: map[string]SandboxStats{}}
	stats.Busy, stats.Queued = p.slots.Count()
	for _, containers := range p.allEngines() {
		allowance, promised := containers.Memory()
		stats.MemoryAllowance += allowance
		stats.MemoryPromised += promised
		stats.Strays += containers.Strays()
	}
	for _, s := range p.openSandboxes() {
		counts := s.containers.Counts()
		s.endingsMu.Lock()
		endings := maps.Clone(s.endings)
		s.endingsMu.Unlock()
		stats.Sandboxes[s.definition.Name] = SandboxStats{
			Spares: counts.Spares, IdleBatch: counts.Shared, Scopes: counts.Scopes, MaxScopes: s.definition.MaxScopes,
			WarmHits: counts.WarmHits, ColdStarts: counts.ColdStarts, Evictions: counts.Evictions,
			Waiting: counts.Waiting, Waits: counts.Waits, WaitTime: counts.WaitTime,
			Leased: counts.Pinned, Room: s.containers.Room(s.kind(sandbox.Request{Budget: s.definition.Budget})), Endings: endings,
		}
	}
	return stats
}
