package httpapi

import (
	"context"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

func (r router) addPauseRoutes(session string) {
	add(r, route{
		pattern: "POST " + session + "/pause", id: "pause-session", takes: jsonOf[jobs.Pause](r),
		summary: "Freeze a session's processes, or keep only its files",
	}, r.pauseSession)
	add(r, route{
		pattern: "POST " + session + "/resume", id: "resume-session", takes: jsonOf[lifetime](r),
		summary: "Resume a paused session",
	}, r.resumeSession)
}

func (s *Server) pauseSession(ctx context.Context, input *SessionPath) (*reply[fleet.Session], error) {
	var pause jobs.Pause
	job, err := s.readSettings(ctx, input, &pause)
	if err != nil {
		return nil, err
	}
	session, err := s.config.Service.PauseSession(ctx, s.caller(ctx), job.ScopeKey(), pause)
	return &reply[fleet.Session]{session}, err
}

func (s *Server) resumeSession(ctx context.Context, input *SessionPath) (*reply[fleet.Session], error) {
	var settings lifetime
	job, err := s.readSettings(ctx, input, &settings)
	if err != nil {
		return nil, err
	}
	session, err := s.config.Service.ResumeSession(ctx, s.caller(ctx), job.ScopeKey(), settings.LifetimeSeconds)
	return &reply[fleet.Session]{session}, err
}
