package httpapi

import (
	"context"

	"github.com/sandq/sandq/internal/compose"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

func (r router) addComposeRoute() {
	add(r, route{
		pattern: "POST /v1/compose", id: "read-compose",
		summary: "Turn a Compose file into builds and a session's services",
		takes:   jsonOf[compose.Project](r),
	}, r.readCompose)
}

func (s *Server) readCompose(ctx context.Context, _ *struct{}) (*reply[*compose.Plan], error) {
	body, err := s.readBody(ctx, limits.MiB)
	if err != nil {
		return nil, err
	}
	var project compose.Project
	if err := jobs.DecodeStrictly(body, &project); err != nil {
		return nil, err
	}
	plan, err := compose.Read(ctx, project)
	if err != nil {
		return nil, invalid("body.file", err.Error())
	}
	return &reply[*compose.Plan]{plan}, nil
}
