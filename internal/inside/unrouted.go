package inside

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/limits"
)

// Unrouted is the kernel's count of the container's tries to reach a network that it has no route to.
func (f Files) Unrouted(ctx context.Context) (int64, error) {
	const name = "/proc/net/snmp"
	content, _, err := f.Read(ctx, name)
	if IsMissing(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer func() { _ = content.Close() }()
	tables, err := records.Whole(name, content, limits.MiB)
	return countUnrouted(string(tables)), err
}

// unroutedColumns are by table. With no route, a name is asked of the loopback, where nothing listens.
var unroutedColumns = map[string]string{"Ip:": "OutNoRoutes", "Udp:": "NoPorts"}

// countUnrouted reads tables that each have a line of names, and then one of numbers.
func countUnrouted(tables string) (count int64) {
	var names []string
	for line := range strings.Lines(tables) {
		fields := strings.Fields(line)
		if len(names) > 0 && len(names) == len(fields) && names[0] == fields[0] {
			if at := slices.Index(names, unroutedColumns[names[0]]); at > 0 {
				number, _ := strconv.ParseUint(fields[at], 10, 32)
				count += int64(number)
			}
		}
		names = fields
	}
	return count
}
