package service

import (
	"context"

	"github.com/sandq/sandq/internal/broker/store"
)

// Seats is each worker's capacity, by sandbox and then by worker id.
type Seats = map[string]map[string]store.Seat

// Seats implements [Backend]. The pool is the one worker.
func (e *Embedded) Seats(context.Context) (Seats, error) {
	seats, stats := Seats{}, e.Pool.Stats()
	for name, opened := range stats.Sandboxes {
		seats[name] = map[string]store.Seat{"": {Slots: stats.Slots, MaxScopes: opened.MaxScopes}}
	}
	return seats, nil
}
