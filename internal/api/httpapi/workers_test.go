package httpapi_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/fleet"
)

func TestOnlyAnOperatorCordonsAndDrainsWorkers(t *testing.T) {
	t.Parallel()
	s := serveQueue(t, &fleettest.Pool{})
	list := func() []fleet.Worker {
		return decode[struct{ Workers []fleet.Worker }](t, s.do(operator, "GET /v1/workers", nil), http.StatusOK).Workers
	}
	require.Len(t, list(), 1)
	post := "POST /v1/workers/" + list()[0].ID
	for _, line := range []string{"GET /v1/workers", post + "/cordon", post + "/uncordon", post + "/drain"} {
		refused(t, s.do(alice, line, nil), http.StatusForbidden)
	}
	refused(t, s.do(operator, "POST /v1/workers/nobody/drain", nil), http.StatusNotFound)
	assert.Equal(t, fleet.Ready, list()[0].State)

	assert.Equal(t, fleet.Cordoned, decode[fleet.Worker](t, s.do(operator, post+"/cordon", nil), http.StatusOK).State)
	assert.Equal(t, fleet.Ready, decode[fleet.Worker](t, s.do(operator, post+"/uncordon", nil), http.StatusOK).State)
	assert.Zero(t, decode[fleet.Drained](t, s.do(operator, post+"/drain?wait=true", nil), http.StatusOK))
	assert.Empty(t, list())
}
