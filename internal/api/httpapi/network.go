package httpapi

import (
	"context"
	"net/http"

	"github.com/sandq/sandq/internal/api/ports"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

type portPath struct {
	SessionPath
	Port int `path:"port" minimum:"1" maximum:"65535"`
}

type portList struct {
	Ports []ports.Link `json:"ports" nullable:"false"`
}

func (r router) addNetworkRoutes(session string) {
	add(r, route{
		pattern: "GET " + session + "/network", id: "get-network", summary: "Get the rules of a session's network",
	}, r.getNetwork)
	add(r, route{
		pattern: "PUT " + session + "/network", id: "set-network", summary: "Replace the rules of a session's network",
		takes: jsonOf[jobs.Network](r),
	}, r.setNetwork)
	add(r, route{
		pattern: "GET " + session + "/ports", id: "list-ports", summary: "List the listening ports, with their links",
	}, r.listPorts)
	add(r, route{
		pattern: "GET " + session + "/ports/{port}", id: "get-port", summary: "Get a port's link, listening or not",
	}, r.getPort)
}

func (s *Server) getNetwork(ctx context.Context, input *SessionPath) (*reply[jobs.Network], error) {
	job, err := input.job(ctx)
	if err != nil {
		return nil, err
	}
	rules, err := s.config.Service.Network(ctx, s.caller(ctx), job.ScopeKey())
	return &reply[jobs.Network]{rules}, err
}

func (s *Server) setNetwork(ctx context.Context, input *SessionPath) (*reply[jobs.Network], error) {
	var rules jobs.Network
	job, err := s.readSettings(ctx, input, &rules)
	if err != nil {
		return nil, err
	}
	rules, err = s.config.Service.SetNetwork(ctx, s.caller(ctx), job.ScopeKey(), &rules)
	return &reply[jobs.Network]{rules}, err
}

func (s *Server) listPorts(ctx context.Context, input *SessionPath) (*reply[portList], error) {
	session, err := s.getSession(ctx, input)
	if err != nil {
		return nil, err
	}
	links, err := s.portLinks(ctx, &session.Body)
	return &reply[portList]{portList{links}}, err
}

// portLinks is for a caller who may use the session.
func (s *Server) portLinks(ctx context.Context, session *fleet.Session) ([]ports.Link, error) {
	owner := s.caller(ctx)
	owner.Tenant = session.Tenant
	listening, err := s.config.Service.Ports(ctx, owner, session.Key)
	links := make([]ports.Link, len(listening))
	for i, port := range listening {
		links[i] = s.portLink(ctx, session, port)
	}
	return links, err
}

func (s *Server) portLink(ctx context.Context, session *fleet.Session, port int) ports.Link {
	request := callOf(ctx).request
	return s.ports.Link(request, tokenOf(request), session, port)
}

func (s *Server) getPort(ctx context.Context, input *portPath) (*reply[ports.Link], error) {
	session, err := s.getSession(ctx, &input.SessionPath)
	if err != nil {
		return nil, err
	}
	return &reply[ports.Link]{s.portLink(ctx, &session.Body, input.Port)}, nil
}

// servePort answers all that comes to a port's host name, where no route of the API is served.
func (s *Server) servePort(w *pacedWriter, r *http.Request, host ports.Host) {
	defer w.pace.arm() // a stream may end long after its last write
	if s.e2b.HasPort(host) {
		s.e2b.ServePort(w, r, host)
		return
	}
	s.ports.Serve(w, r, host)
}
