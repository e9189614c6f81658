package store

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/limits"
)

const day = 24 * time.Hour

var (
	spendScript      = script("spend", "usage")
	batchBytesScript = script("batch_bytes")
)

// Spend adds to tenants' usage. After an error, call it again with the same number and spending: it counts once.
func (m *Member) Spend(ctx context.Context, number int, spending fleet.Spending) error {
	return m.store.run(ctx, spendScript, args{"worker": m.id, "number": number, "spending": spending}).Err()
}

// Spending returns every tenant's for so many days from the first, which is a midnight of UTC.
func (s *Store) Spending(ctx context.Context, first time.Time, days int) ([]fleet.Spending, error) {
	names := make([]string, days)
	for i := range names {
		names[i] = strconv.FormatInt(first.UnixMilli()/day.Milliseconds()+int64(i), 10)
	}
	records, err := s.hashes(ctx, "usage", names)
	all := make([]fleet.Spending, len(records))
	for i, record := range records {
		all[i] = fleet.Spending{}
		for field, text := range record {
			name, tenant, _ := strings.Cut(field, ":")
			amount, _ := strconv.ParseFloat(text, 64)
			switch name {
			case "jobs":
				all[i].Add(tenant, fleet.Spent{Jobs: int64(amount)})
			case "cpu_seconds":
				all[i].Add(tenant, fleet.Spent{CPUSeconds: amount})
			case "memory_byte_seconds":
				all[i].Add(tenant, fleet.Spent{MemoryByteSeconds: amount})
			}
		}
	}
	return all, err
}

// BatchBytes returns what each tenant's detached batches store.
func (s *Store) BatchBytes(ctx context.Context) (map[string]limits.Bytes, error) {
	pairs, err := s.run(ctx, batchBytesScript, args{}).Slice()
	stored := map[string]limits.Bytes{}
	for pair := range slices.Chunk(pairs, 2) {
		stored[pair[0].(string)] = limits.Bytes(pair[1].(int64))
	}
	return stored, err
}
