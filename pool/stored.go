package pool

import (
	"context"

	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

// Use says what a layer is kept for. One that has several uses counts for the highest.
type Use int

// The uses.
const (
	ForCache Use = iota
	ForSession
	// ForSnapshot includes tagged images: all that stays until its tenant deletes it, or it expires.
	ForSnapshot
)

// StoredLayer is a layer that a tenant has made. It has the same id on every engine.
type StoredLayer struct {
	Tenant string       `json:"tenant"`
	Bytes  limits.Bytes `json:"bytes"`
	Use    Use          `json:"use"`
}

// Stored is what tenants keep on a pool's engines.
type Stored struct {
	// Layers are keyed by id.
	Layers map[string]StoredLayer `json:"layers"`
	// Free is how much of an engine's limit no tenant's snapshots take, by the engine's key. It has none if there
	// is no limit.
	Free map[string]limits.Bytes `json:"free"`
}

// Add notes a layer, unless it is known to have a higher use.
func (s *Stored) Add(id string, layer StoredLayer) {
	if s.Layers == nil {
		s.Layers = map[string]StoredLayer{}
	}
	if layer.Use >= s.Layers[id].Use {
		s.Layers[id] = layer
	}
}

// Total sums the layers of one use.
func (s *Stored) Total(use Use) (total limits.Bytes) {
	for _, layer := range s.Layers {
		if layer.Use == use {
			total += layer.Bytes
		}
	}
	return total
}

// StoredQuery selects from what is stored.
type StoredQuery struct {
	// Tenant is nil for all.
	Tenant *string `json:"tenant,omitzero"`
	// Engine is the key of one, or empty for all.
	Engine string `json:"engine,omitzero"`
	// Without is the id of a snapshot to leave out, since it is about to be replaced.
	Without string `json:"without,omitzero"`
}

// Stored lists layers. That of a deleted snapshot is among them for as long as another lies upon it.
func (p *Pool) Stored(ctx context.Context, query StoredQuery) (Stored, error) {
	byEngine := map[string]*Stored{}
	for _, s := range p.Sandboxes() {
		engine := s.EngineKey()
		if query.Engine != "" && query.Engine != engine {
			continue
		}
		manifests, err := s.Manifests(ctx)
		if err != nil {
			return Stored{}, err
		}
		if byEngine[engine] == nil {
			byEngine[engine] = &Stored{}
		}
		for _, m := range manifests {
			if m.Snapshot.ID == query.Without {
				continue
			}
			for _, layer := range m.Layers {
				byEngine[engine].Add(layer.ID, StoredLayer{Tenant: m.Tenant, Bytes: layer.Bytes, Use: useOf(&m)})
			}
		}
	}
	selected := Stored{Free: map[string]limits.Bytes{}}
	for engine, stored := range byEngine {
		if disk := p.config.Host.ImageDisk; disk > 0 {
			selected.Free[engine] = max(0, disk-stored.Total(ForSnapshot))
		}
		for id, layer := range stored.Layers {
			if query.Tenant == nil || *query.Tenant == layer.Tenant {
				selected.Add(id, layer)
			}
		}
	}
	return selected, nil
}

func useOf(m *sandbox.Manifest) Use {
	switch {
	case m.Kind == sandbox.KindSession:
		return ForSession
	case m.Kind == sandbox.KindImage && m.Note == cacheNote:
		return ForCache
	default:
		return ForSnapshot
	}
}
