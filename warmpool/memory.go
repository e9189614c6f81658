package warmpool

import "github.com/sandq/sandq/limits"

// Measured is a [Container] that can count for less than its footprint while it is an idle scope's.
type Measured interface {
	// IdleMemory is what to set aside for it then, or zero if that is not known. It
	// is called under the pool's lock, so it must not block.
	IdleMemory() limits.Bytes
}

// idleMemory is zero unless the entry is a scope that has been measured.
func (e *entry[C]) idleMemory() limits.Bytes {
	if !e.retained || !e.used {
		return 0
	}
	if measured, ok := any(e.container).(Measured); ok {
		return min(measured.IdleMemory(), e.kind.Footprint)
	}
	return 0
}

// charge is what the entry counts for against the allowance.
func (e *entry[C]) charge() limits.Bytes {
	if idle := e.idleMemory(); idle > 0 && !e.leased {
		return idle
	}
	return e.kind.Footprint
}

// willShrink reports whether waiting may free some of a scope's memory.
func (e *entry[C]) willShrink() bool {
	_, measured := any(e.container).(Measured)
	return measured && e.retained && e.leased
}

// promised sums the charges of all entries, and of those being removed.
func (p *Pool[C]) promised() (all, leaving limits.Bytes) {
	for _, e := range p.entries {
		charge := e.charge()
		if all += charge; e.state == removing {
			leaving += charge
		}
	}
	return all, leaving
}

// pinnedMemory is what would still be promised once all else had ended.
func (p *Pool[C]) pinnedMemory() (sum limits.Bytes) {
	for _, e := range p.entries {
		switch {
		case !e.pinned || e.state > ready:
		case e.willShrink():
			sum += e.idleMemory()
		default:
			sum += e.charge()
		}
	}
	return sum
}
