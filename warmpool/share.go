package warmpool

import "github.com/sandq/sandq/limits"

// hasItsShare reports whether a need that must leave room would lease another session to a tenant that has its
// share of the group's sessions, or of the memory allowance.
func (g *Group[C]) hasItsShare(need *Need[C]) bool {
	if !need.LeaveRoom || !need.Session.Leased() {
		return false
	}
	p, held, memory := g.pool, 0, limits.Bytes(0)
	for _, e := range p.entries {
		if !e.leased() || e.tenant != need.Tenant {
			continue
		}
		memory += e.leasedCharge()
		if e.group == g {
			held++
		}
	}
	if held == 0 {
		return false
	}
	// The first budget's worth of memory is no room: no session starts with less.
	freeMemory := p.config.Allowance - p.leasedMemory() - need.Kind.Footprint
	return held >= limits.ShareOfFree*(g.rules.MaxSessions-g.leased()) || memory >= limits.ShareOfFree*freeMemory
}
