package warmpool

import "github.com/sandq/sandq/limits"

// Measured is a [Container] that reports its memory use, so that an idle session can count for less
// than its full footprint.
type Measured interface {
	// IdleMemory is how much to reserve for the container while it is idle, or zero if unknown. It
	// is called under the pool's lock, so it must not block.
	IdleMemory() limits.Bytes
}

// idleMemory is zero unless the entry is a session that has been measured.
func (e *entry[C]) idleMemory() limits.Bytes {
	if e.session == nil || !e.used {
		return 0
	}
	if measured, ok := any(e.container).(Measured); ok {
		return min(measured.IdleMemory(), e.kind.Footprint)
	}
	return 0
}

// charge is how much of the memory allowance the entry takes up.
func (e *entry[C]) charge() limits.Bytes {
	if idle := e.idleMemory(); idle > 0 && !e.inUse {
		return idle
	}
	return e.kind.Footprint
}

// willShrink reports whether the entry is a busy session whose charge may drop once it is released.
func (e *entry[C]) willShrink() bool {
	_, measured := any(e.container).(Measured)
	return measured && e.session != nil && e.inUse
}

// promised returns the memory reserved by all entries, and the part of it held by those being removed.
func (p *Pool[C]) promised() (all, leaving limits.Bytes) {
	for _, e := range p.entries {
		charge := e.charge()
		all += charge
		if e.state == removing {
			leaving += charge
		}
	}
	return all, leaving
}

// leasedMemory is what leased sessions would reserve if all were idle: the memory that neither
// eviction nor waiting can free.
func (p *Pool[C]) leasedMemory() (sum limits.Bytes) {
	for _, e := range p.entries {
		if e.leased() {
			sum += e.leasedCharge()
		}
	}
	return sum
}

func (e *entry[C]) leasedCharge() limits.Bytes {
	if e.willShrink() {
		return e.idleMemory()
	}
	return e.charge()
}
