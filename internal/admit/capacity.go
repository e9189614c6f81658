package admit

import "github.com/sandq/sandq/internal/turns"

// capacity is how the fleet's slots are spread over its sandboxes. Sandboxes that one worker serves share its slots.
type capacity struct {
	// shared counts, for two sandboxes, the slots of the workers that serve both.
	shared map[string]map[string]int
	// sessions is how many of each sandbox the fleet can keep.
	sessions map[string]int
}

func newCapacity(capacities Capacities) capacity {
	c := capacity{shared: map[string]map[string]int{}, sessions: map[string]int{}}
	for name, workers := range capacities {
		c.shared[name] = map[string]int{}
		for worker, offered := range workers {
			if offered.Slots > 0 {
				c.sessions[name] += offered.MaxScopes
			}
			for other := range capacities {
				c.shared[name][other] += capacities[other][worker].Slots
			}
		}
	}
	return c
}

// overlap is how many of the named sandbox's slots the jobs of sb could occupy.
func (c capacity) overlap(name string, sb *Sandbox) int {
	if shared, known := c.shared[name][sb.Name]; known && name != sb.Name {
		return min(shared, sb.Slots())
	}
	return sb.Slots()
}

// competes reports whether a job of the named sandbox could take a slot that one of the others waits for.
func (c capacity) competes(name string, others []*Sandbox) bool {
	for _, sb := range others {
		if sb.Name == name || c.overlap(name, sb) > 0 {
			return true
		}
	}
	return false
}

// busyLocked is how many of the sandbox's slots the window's jobs may be using.
func (w *Window) busyLocked(name string) (count int) {
	for _, sb := range w.sandboxes {
		count += min(sb.inFlight, w.capacity.overlap(name, sb))
	}
	return count
}

// IdleElsewhere reports whether a sandbox has a free slot that none of the blocked ones could use.
func (w *Window) IdleElsewhere(blocked []*Sandbox) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, shared := range w.capacity.shared {
		if !w.capacity.competes(name, blocked) && w.busyLocked(name) < shared[name] {
			return true
		}
	}
	return false
}

// Competes reports whether a job of the sandbox could take a slot that one of the blocked ones waits for.
func (sb *Sandbox) Competes(blocked []*Sandbox) bool {
	sb.window.mu.Lock()
	defer sb.window.mu.Unlock()
	return sb.window.capacity.competes(sb.Name, blocked)
}

// LimitSessions has the window open no more sessions of a sandbox than its tenant may have, from the next refresh on.
// Zero is no limit.
func (w *Window) LimitSessions(limit int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.maxSessions = limit
}

// AskSession takes a place in line for opening a session. A window opens no more than the fleet can keep, or they
// would evict one another. The caller must pass the turn to [Sandbox.EndSession], whether or not it came.
func (sb *Sandbox) AskSession(party string) *turns.Turn { return sb.sessions.Ask(party, 0) }

// EndSession gives a session's room to the next in line.
func (sb *Sandbox) EndSession(turn *turns.Turn) {
	turn.End()
	sb.window.mu.Lock()
	defer sb.window.mu.Unlock()
	sb.window.changeLocked()
}

// SessionsWanted reports whether anybody waits to open a session.
func (sb *Sandbox) SessionsWanted() bool {
	_, waiting := sb.sessions.Count()
	return waiting > 0
}
