package pool

import (
	"maps"
	"time"

	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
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
	// MemoryLeased is the part of MemoryPromised that leased sessions hold.
	MemoryLeased limits.Bytes
	// SessionGrace is that of the [Config].
	SessionGrace time.Duration
	Sandboxes    map[string]SandboxStats
}

// SandboxStats counts one sandbox's containers.
type SandboxStats struct {
	Spares, IdleBatch, Sessions, MaxScopes int
	// WarmHits, ColdStarts and Evictions count from the pool's start.
	WarmHits, ColdStarts, Evictions uint64
	// Waiting counts the jobs that have a slot and wait for memory, or for room for
	// their session. Waits and WaitTime sum such waits from the pool's start.
	Waiting  int
	Waits    uint64
	WaitTime time.Duration
	// Leased counts the Sessions that cannot be evicted, and Room how many more could be leased.
	Leased, Room int
	// Endings counts, from the pool's start, why sessions have lost their containers.
	Endings map[sessions.Ending]uint64
}

// SessionLoad is the share of the pool's room that sessions take, by whichever limit is nearest: from 0 to 1.
func (s *Stats) SessionLoad() float64 {
	load := float64(s.MemoryLeased) / float64(max(s.MemoryAllowance, 1))
	for _, sandbox := range s.Sandboxes {
		if sandbox.Leased > 0 && sandbox.Room == 0 {
			return 1
		}
		load = max(load, float64(sandbox.Sessions)/float64(max(sandbox.MaxScopes, 1)))
	}
	return min(load, 1)
}

// Stats returns a snapshot.
func (p *Pool) Stats() Stats {
	stats := Stats{Slots: p.config.Concurrency, SessionGrace: p.config.SessionGrace, Sandboxes: map[string]SandboxStats{}}
	stats.Busy, stats.Queued = p.slots.Count()
	for _, containers := range p.allEngines() {
		allowance, promised := containers.Memory()
		stats.MemoryAllowance += allowance
		stats.MemoryPromised += promised
		stats.MemoryLeased += containers.LeasedMemory()
		stats.Strays += containers.Strays()
	}
	for _, s := range p.openSandboxes() {
		counts := s.containers.Counts()
		p.sessions.mu.Lock()
		endings := maps.Clone(s.endings)
		p.sessions.mu.Unlock()
		stats.Sandboxes[s.definition.Name] = SandboxStats{
			Spares: counts.Spares, IdleBatch: counts.Shared, Sessions: counts.Sessions, MaxScopes: s.definition.MaxScopes,
			WarmHits: counts.WarmHits, ColdStarts: counts.ColdStarts, Evictions: counts.Evictions,
			Waiting: counts.Waiting, Waits: counts.Waits, WaitTime: counts.WaitTime,
			Leased: counts.Leased, Endings: endings,
			Room: s.containers.Room(s.kind(sandbox.Request{Budget: s.definition.Budget})),
		}
	}
	return stats
}
