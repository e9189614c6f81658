package warmpool

import "time"

const (
	upkeepInterval = 500 * time.Millisecond
	// failurePause delays new spares after a failed start, so that a broken engine or image is not
	// retried in a tight loop.
	failurePause = 5 * time.Second
	// batchPause delays new spares while a batch runs: it reuses its containers, and starting
	// spares would only slow it.
	batchPause = 2 * time.Second
)

// maintain runs until the pool closes, expiring idle containers and replacing spares.
func (p *Pool[C]) maintain() {
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-p.lifetime.Done():
			return
		case <-ticker.C:
		}
		p.mu.Lock()
		for _, e := range p.entries {
			p.expire(e)
		}
		p.serve() // an idle scope's memory use changes without any notification
		for _, g := range p.groups {
			g.refill()
		}
		p.mu.Unlock()
	}
}

func (p *Pool[C]) expire(e *entry[C]) {
	switch {
	case e.state != ready:
	case e.inUse:
		if running, ok := any(e.container).(Interruptible); ok && e.overdue() {
			running.Interrupt()
		}
	case !e.container.Alive():
		p.evict(e, Broken)
	case e.expired():
		p.evict(e, Idle)
	}
}

func (e *entry[C]) expired() bool {
	g, idle := e.group, time.Since(e.lastUsed)
	switch {
	case !e.until.IsZero():
		return e.overdue()
	case e.retained:
		return idle >= g.rules.ScopeIdle
	case g.isSpare(e) && g.pool.count(g.isSpare) <= g.rules.Spares:
		return false
	default:
		return idle >= g.rules.SharedIdle
	}
}

func (g *Group[C]) isSpare(e *entry[C]) bool {
	return e.group == g && e.fresh() && e.kind.Name == g.rules.Spare.Name
}

func (g *Group[C]) noteDemand(need Need[C], warm bool) {
	if warm {
		g.counts.WarmHits++
	} else {
		g.counts.ColdStarts++
	}
	switch {
	case need.Key != "" && !need.Retained:
		g.refillAt = time.Now().Add(batchPause)
	case need.Kind.Name == g.rules.Spare.Name && (need.Key == "" || !warm):
		g.demand++
		if need.Key == "" && warm {
			g.refillAt = time.Time{}
		}
	}
}

// refill starts spares, but only if memory is free and no caller is waiting.
func (g *Group[C]) refill() {
	p := g.pool
	if p.lifetime.Err() != nil || len(p.waiters) > 0 || g.demand < g.rules.SparesAfter || time.Now().Before(g.refillAt) {
		return
	}
	for p.count(g.isSpare) < g.rules.Spares {
		if all, _ := p.promised(); all+g.rules.Spare.Footprint > p.config.Allowance {
			return
		}
		g.start(g.rules.Spare)
	}
}
