package pool

import "github.com/sandq/sandq/internal/fleet"

// TakeSpent returns what each tenant's sessions have used since the last call, busy or idle. Call it every
// few seconds: a session's latest memory stands for all the time between two calls.
func (p *Pool) TakeSpent() fleet.Spending {
	t := p.sessions
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.live {
		s.collectSpent()
	}
	spent := t.spent
	t.spent = nil
	return spent
}

// collectSpent is called under the table's lock.
func (s *session) collectSpent() {
	if s.container == nil {
		return
	}
	if s.table.spent == nil {
		s.table.spent = fleet.Spending{}
	}
	cpu, byteSeconds := s.container.TakeSpent()
	s.table.spent.Add(s.record.Tenant, fleet.Spent{CPUSeconds: cpu.Seconds(), MemoryByteSeconds: byteSeconds})
}
