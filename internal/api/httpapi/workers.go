package httpapi

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
)

type workerInput struct {
	Worker string `path:"worker" doc:"Its id, or the name of a host that has no other worker."`
}

type drainInput struct {
	Worker string `path:"worker" doc:"Its id, or the name of a host that has no other worker."`
	Wait   bool   `query:"wait" doc:"Answer when the worker has stopped, with what became of its sessions and snapshots."`
}

type workerList struct {
	Workers []fleet.Worker `json:"workers" nullable:"false"`
}

type drainReply struct {
	Status int
	Body   fleet.Drained
}

func (r router) addWorkerRoutes() {
	add(r, route{
		pattern: "GET /v1/workers", id: "list-workers", summary: "List the workers, for an operator", needsRedis: true,
	}, r.listWorkers)
	add(r, route{
		pattern: "POST /v1/workers/{worker}/cordon", id: "cordon-worker", needsRedis: true,
		summary: "Have a worker take no new job or session, for an operator",
	}, r.cordonWorker(true))
	add(r, route{
		pattern: "POST /v1/workers/{worker}/uncordon", id: "uncordon-worker", needsRedis: true,
		summary: "Undo a cordon, for an operator",
	}, r.cordonWorker(false))
	add(r, route{
		pattern: "POST /v1/workers/{worker}/drain", id: "drain-worker", needsRedis: true,
		summary: "Have a worker hand on its sessions and stop, for an operator",
		gives:   map[string]content{"202": jsonOf[fleet.Drained](r)},
	}, r.drainWorker)
}

// operatorsFleet refuses every other caller.
func (s *Server) operatorsFleet(ctx context.Context) (*store.Store, error) {
	st := s.config.Service.Fleet()
	if st == nil {
		return nil, &service.NeedsRedisError{Feature: "managing workers"}
	}
	if !callOf(ctx).grant.Operator {
		return nil, huma.Error403Forbidden("managing workers needs an operator's token")
	}
	return st, nil
}

func (s *Server) listWorkers(ctx context.Context, _ *struct{}) (*reply[workerList], error) {
	st, err := s.operatorsFleet(ctx)
	if err != nil {
		return nil, err
	}
	workers, err := st.Workers(ctx)
	return &reply[workerList]{workerList{workers}}, err
}

func (s *Server) cordonWorker(cordoned bool) func(context.Context, *workerInput) (*reply[fleet.Worker], error) {
	return func(ctx context.Context, input *workerInput) (*reply[fleet.Worker], error) {
		st, err := s.operatorsFleet(ctx)
		if err != nil {
			return nil, err
		}
		worker, err := st.Cordon(ctx, input.Worker, cordoned)
		return &reply[fleet.Worker]{worker}, err
	}
}

func (s *Server) drainWorker(ctx context.Context, input *drainInput) (*drainReply, error) {
	st, err := s.operatorsFleet(ctx)
	if err != nil {
		return nil, err
	}
	answer := &drainReply{Status: http.StatusAccepted}
	if input.Wait {
		answer.Status = http.StatusOK
	}
	answer.Body, err = st.Drain(ctx, input.Worker, input.Wait)
	return answer, err
}
