package detached

import (
	"math"
	"sync"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/turns"
)

// turnstile has a tenant's batches share the slots. Each window alone would
// fill them all, and the clocks of the rest would run in the queue.
type turnstile struct {
	mu        sync.Mutex
	batches   int
	sandboxes map[string]*passage
}

type passage struct {
	*turns.Slots
	fleetSlots int
}

func (t *turnstile) ask(sandbox string, batch store.Ref) *turns.Turn {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.passage(sandbox).Ask(string(batch), 0)
}

func (t *turnstile) resize(sandbox string, fleetSlots int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.passage(sandbox)
	p.fleetSlots = fleetSlots
	t.fit(p)
}

func (t *turnstile) passage(sandbox string) *passage {
	if t.sandboxes[sandbox] == nil {
		t.sandboxes[sandbox] = &passage{Slots: turns.New(math.MaxInt)}
	}
	return t.sandboxes[sandbox]
}

// fit leaves a lone batch, and a sandbox that nobody serves, to the window's own rules.
func (t *turnstile) fit(p *passage) {
	if t.batches > 1 && p.fleetSlots > 0 {
		p.Resize(p.fleetSlots)
	} else {
		p.Resize(math.MaxInt)
	}
}

// count returns how many batches there now are.
func (t *turnstile) count(by int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.batches += by
	for _, p := range t.sandboxes {
		t.fit(p)
	}
	return t.batches
}

// turnstiles has one for each tenant with a batch. The zero value is empty.
type turnstiles struct {
	mu       sync.Mutex
	byTenant map[string]*turnstile
}

func (ts *turnstiles) join(tenant string) *turnstile {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.byTenant == nil {
		ts.byTenant = map[string]*turnstile{}
	}
	if ts.byTenant[tenant] == nil {
		ts.byTenant[tenant] = &turnstile{sandboxes: map[string]*passage{}}
	}
	ts.byTenant[tenant].count(1)
	return ts.byTenant[tenant]
}

func (ts *turnstiles) leave(tenant string) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.byTenant[tenant].count(-1) == 0 {
		delete(ts.byTenant, tenant)
	}
}
