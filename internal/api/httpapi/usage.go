package httpapi

import (
	"context"

	"github.com/sandq/sandq/internal/fleet"
)

type usageInput struct {
	Days int `query:"days" default:"30" minimum:"1" maximum:"400" doc:"How many days of UTC to count, up to today."`
}

type tenantUsage struct {
	fleet.Usage
	Limits tenantLimits `json:"limits" doc:"Those that the token sets."`
}

type tenantLimits struct {
	MaxInFlight int `json:"max_in_flight,omitempty"`
	fleet.Quota
}

func (r router) addUsageRoute() {
	add(r, route{pattern: "GET /v1/usage", id: "get-usage", summary: "Get what the tenant has used and holds"}, r.getUsage)
}

func (s *Server) getUsage(ctx context.Context, input *usageInput) (*reply[tenantUsage], error) {
	caller := s.caller(ctx)
	usage, err := s.config.Service.Usage(ctx, &caller.Tenant, input.Days)
	if err != nil {
		return nil, err
	}
	return &reply[tenantUsage]{tenantUsage{usage[0], tenantLimits{caller.MaxInFlight, caller.Quota}}}, nil
}
