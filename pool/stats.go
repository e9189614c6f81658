package pool

import (
	"time"

	"github.com/sandq/sandq/limits"
)

// Stats is a snapshot of a pool.
type Stats struct {
	Slots, Busy int
	// Queued counts the jobs that wait for a slot.
	Queued int
	// Strays counts the containers whose removal failed and is being retried.
	Strays int
	// MemoryAllowance and MemoryPromised are summed over engines.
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
	for _, s := range p.openSites() {
		counts := s.containers.Counts()
		stats.Sandboxes[s.definition.Name] = SandboxStats{
			Spares: counts.Spares, IdleBatch: counts.Shared, Scopes: counts.Scopes, MaxScopes: s.definition.MaxScopes,
			WarmHits: counts.WarmHits, ColdStarts: counts.ColdStarts, Evictions: counts.Evictions,
			Waiting: counts.Waiting, Waits: counts.Waits, WaitTime: counts.WaitTime,
		}
	}
	return stats
}

// ScopeInfo describes a session or invocation that has a container.
type ScopeInfo struct {
	Key, Sandbox, Container string
	Busy                    bool
	LastUsed                time.Time
}

// Scopes lists the sessions and invocations that have a container.
func (p *Pool) Scopes() (scopes []ScopeInfo) {
	for _, s := range p.openSites() {
		for _, scope := range s.containers.Scopes() {
			scopes = append(scopes, ScopeInfo{
				Key: scope.Key, Sandbox: s.definition.Name, Container: scope.Container.ID(), Busy: scope.Busy, LastUsed: scope.LastUsed,
			})
		}
	}
	return scopes
}
