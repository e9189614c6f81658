package service

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
)

const day = 24 * time.Hour

// Usages is the part of a [Service] that says what tenants have used.
type Usages interface {
	// Usage covers so many days of UTC, up to today. A nil tenant means all that have any, by name.
	Usage(ctx context.Context, tenant *string, days int) ([]fleet.Usage, error)
}

// usageSources is what differs between the two modes' usage.
type usageSources struct {
	spending []fleet.Spending
	sessions []fleet.Session
	batches  map[string]limits.Bytes
}

// firstDay is the midnight at which a span of so many days up to today begins.
func firstDay(days int) (time.Time, error) {
	if days < 1 || days > fleet.UsageDays {
		return time.Time{}, &jobs.FieldError{Field: "days", Reason: fmt.Sprintf("must be from 1 to %d", fleet.UsageDays)}
	}
	return time.Now().UTC().Truncate(day).AddDate(0, 0, 1-days), nil
}

// Usage implements [Usages].
func (q *Queue) Usage(ctx context.Context, tenant *string, days int) ([]fleet.Usage, error) {
	first, err := firstDay(days)
	if err != nil {
		return nil, err
	}
	var from usageSources
	if from.spending, err = q.Store.Spending(ctx, first, days); err != nil {
		return nil, err
	}
	if from.sessions, err = q.Store.Sessions(ctx); err != nil {
		return nil, err
	}
	if from.batches, err = q.Store.BatchBytes(ctx); err != nil {
		return nil, err
	}
	return q.usage(ctx, tenant, first, &from), nil
}

// Usage implements [Usages]. It has nothing from before this process.
func (e *Embedded) Usage(ctx context.Context, tenant *string, days int) ([]fleet.Usage, error) {
	first, err := firstDay(days)
	if err != nil {
		return nil, err
	}
	e.spending.add(e.Pool.TakeSpent())
	from := usageSources{spending: e.spending.since(first, days)}
	for _, running := range e.Pool.Sessions() {
		from.sessions = append(from.sessions, sessionOf(&running))
	}
	return e.usage(ctx, tenant, first, &from), nil
}

func (r requests) usage(ctx context.Context, only *string, first time.Time, from *usageSources) []fleet.Usage {
	layers, complete := stored(ctx, r.router, Caller{}, pool.StoredQuery{Tenant: only})
	byTenant := map[string]*fleet.Usage{}
	of := func(tenant string) *fleet.Usage {
		if byTenant[tenant] == nil {
			byTenant[tenant] = &fleet.Usage{
				Tenant: tenant, Since: first.Format(time.DateOnly), Incomplete: !complete, Days: []fleet.DayUsage{},
			}
		}
		return byTenant[tenant]
	}
	for i, spending := range from.spending {
		date := first.AddDate(0, 0, i).Format(time.DateOnly)
		for tenant, spent := range spending {
			usage := of(tenant)
			usage.Add(spent)
			usage.Days = append(usage.Days, fleet.DayUsage{Date: date, Spent: spent})
		}
	}
	for _, session := range from.sessions {
		of(session.Tenant).Sessions++
	}
	for tenant, bytes := range from.batches {
		usage := of(tenant)
		usage.Stored.Batches, usage.StoredBytes = bytes, bytes
	}
	for _, layer := range layers.Layers {
		usage := of(layer.Tenant)
		usage.StoredBytes += layer.Bytes
		switch layer.Use {
		case pool.ForSnapshot:
			usage.Stored.Snapshots += layer.Bytes
		case pool.ForSession:
			usage.Stored.Sessions += layer.Bytes
		case pool.ForCache:
			usage.Stored.BuildCache += layer.Bytes
		}
	}
	if only != nil {
		return []fleet.Usage{*of(*only)}
	}
	all := []fleet.Usage{}
	for _, tenant := range slices.Sorted(maps.Keys(byTenant)) {
		all = append(all, *byTenant[tenant])
	}
	return all
}

// localSpending is the embedded mode's usage.
type localSpending struct {
	mu sync.Mutex
	// byDay is keyed by the Unix time of midnight.
	byDay map[int64]fleet.Spending
}

func (l *localSpending) add(more fleet.Spending) {
	l.mu.Lock()
	defer l.mu.Unlock()
	today := time.Now().Truncate(day).Unix()
	if l.byDay[today] == nil {
		l.byDay[today] = fleet.Spending{}
	}
	for tenant, spent := range more {
		l.byDay[today].Add(tenant, spent)
	}
}

func (l *localSpending) since(first time.Time, days int) []fleet.Spending {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := make([]fleet.Spending, days)
	for i := range all {
		all[i] = maps.Clone(l.byDay[first.AddDate(0, 0, i).Unix()])
	}
	return all
}

// keepMetering counts what sessions use, until the context ends.
func (e *Embedded) keepMetering(ctx context.Context) {
	for fleet.Sleep(ctx, time.Second) {
		e.spending.add(e.Pool.TakeSpent())
	}
}
