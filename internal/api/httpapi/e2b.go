package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/api/compat/e2b"
)

// newE2B puts package e2b behind this server's limits.
func (s *Server) newE2B() *e2b.Handler {
	return e2b.New(e2b.Config{
		Service: s.config.Service, Tokens: &s.config.Tokens, Patience: s.config.Patience, ReadBody: s.readBody,
		Ports: s.ports,
		Explain: func(ctx context.Context, err error) (int, string) {
			problem, _ := errors.AsType[huma.StatusError](s.problem(ctx, err))
			return problem.GetStatus(), problem.Error()
		},
	})
}

// serveE2B leaves tokens to package e2b, since its clients send them in their own way.
func (s *Server) serveE2B(w http.ResponseWriter, r *http.Request) {
	if s.config.Tokens.Empty() {
		if err := s.refuseWebPages(r, false); err != nil {
			writeProblem(w, err)
			return
		}
	}
	s.e2b.ServeHTTP(w, r)
}
