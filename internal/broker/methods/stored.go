package methods

import (
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/pool"
)

// Stored lists the layers that tenants keep on the worker's engines.
var Stored = fleet.Method[pool.StoredQuery, pool.Stored]{Name: "stored"}
