package batch

import "github.com/sandq/sandq/internal/service"

// capacity is how the fleet's slots are spread over its sandboxes. Sandboxes that one
// worker serves share its slots.
type capacity struct {
	// shared counts, for two sandboxes, the slots of the workers that serve both.
	shared map[string]map[string]int
	// scopes is how many sessions of each sandbox the fleet can keep.
	scopes map[string]int
}

func newCapacity(capacities service.Capacities) *capacity {
	s := &capacity{shared: map[string]map[string]int{}, scopes: map[string]int{}}
	for name, workers := range capacities {
		s.shared[name] = map[string]int{}
		for worker, offered := range workers {
			if offered.Slots > 0 {
				s.scopes[name] += offered.MaxScopes
			}
			for other := range capacities {
				s.shared[name][other] += capacities[other][worker].Slots
			}
		}
	}
	return s
}

// overlap is how many of the named sandbox's slots the jobs of sb could occupy.
func (s *capacity) overlap(name string, sb *sandboxState) int {
	slots := int(sb.slots.Load())
	if shared, known := s.shared[name][sb.name]; known && name != sb.name {
		return min(shared, slots)
	}
	return slots
}

// busy is how many of the sandbox's slots the batch may be using.
func (f *fleet) busy(name string) (count int) {
	capacity := f.capacity.Load()
	for _, sb := range f.known() {
		count += min(sb.inFlight, capacity.overlap(name, sb))
	}
	return count
}

// idleElsewhere reports whether a sandbox has a free slot that none of the blocked sandboxes could use.
func (f *fleet) idleElsewhere(blocked []*sandboxState) bool {
	for name, shared := range f.capacity.Load().shared {
		if !f.competes(name, blocked) && f.busy(name) < shared[name] {
			return true
		}
	}
	return false
}

// competes reports whether a job of the named sandbox could take a slot that one of the
// given sandboxes waits for.
func (f *fleet) competes(name string, sandboxes []*sandboxState) bool {
	capacity := f.capacity.Load()
	for _, sb := range sandboxes {
		if sb.name == name || capacity.overlap(name, sb) > 0 {
			return true
		}
	}
	return false
}
