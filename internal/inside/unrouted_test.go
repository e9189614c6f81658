package inside

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

const snmpTables = `Ip: Forwarding OutNoRoutes
Ip: 2 3
Udp: InDatagrams NoPorts
Udp: 50 4
UdpLite: InDatagrams NoPorts
UdpLite: 0 100
`

func TestTriesWithNoRouteAreCounted(t *testing.T) {
	assert.EqualValues(t, 7, countUnrouted(snmpTables))
}

func FuzzTriesWithNoRouteAreNeverNegative(f *testing.F) {
	f.Add(snmpTables)
	f.Fuzz(func(t *testing.T, tables string) { assert.GreaterOrEqual(t, countUnrouted(tables), int64(0)) })
}
