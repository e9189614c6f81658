package batch

import "github.com/sandq/sandq/internal/service"

// seating is how the fleet's slots are spread over its sandboxes.
type seating struct {
	// shared counts, for two sandboxes, the slots of the workers that serve both.
	shared map[string]map[string]int
	// scopes is how many sessions of each sandbox the fleet can keep.
	scopes map[string]int
}

func newSeating(seats service.Seats) *seating {
	s := &seating{shared: map[string]map[string]int{}, scopes: map[string]int{}}
	for name, workers := range seats {
		s.shared[name] = map[string]int{}
		for worker, seat := range workers {
			if seat.Slots > 0 {
				s.scopes[name] += seat.MaxScopes
			}
			for other := range seats {
				s.shared[name][other] += seats[other][worker].Slots
			}
		}
	}
	return s
}

// overlap is how many of the sandbox's slots the lane's jobs could hold.
func (s *seating) overlap(sandbox string, l *lane) int {
	slots := int(l.slots.Load())
	if shared, known := s.shared[sandbox][l.name]; known && sandbox != l.name {
		return min(shared, slots)
	}
	return slots
}

// busy is how many of the sandbox's slots the batch may be using.
func (f *fleet) busy(sandbox string) (count int) {
	seating := f.seating.Load()
	for _, l := range f.known() {
		count += min(l.inFlight, seating.overlap(sandbox, l))
	}
	return count
}

// idleElsewhere reports whether a sandbox has a free slot that none of the blocked lanes could use.
func (f *fleet) idleElsewhere(blocked []*lane) bool {
	for name, shared := range f.seating.Load().shared {
		if !f.competes(name, blocked) && f.busy(name) < shared[name] {
			return true
		}
	}
	return false
}

// competes reports whether a job of the sandbox could take a slot that one of the lanes waits for.
func (f *fleet) competes(sandbox string, lanes []*lane) bool {
	seating := f.seating.Load()
	for _, l := range lanes {
		if l.name == sandbox || seating.overlap(sandbox, l) > 0 {
			return true
		}
	}
	return false
}
