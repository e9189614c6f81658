package dashboard

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/sandbox"
)

const workerTimeout = 15 * time.Second

type workerContainers struct {
	Worker     string                  `json:"worker"`
	Containers []sandbox.ContainerInfo `json:"containers"`
	// Scopes names those that belong to a session or invocation.
	Scopes []consumer.ScopeContainer `json:"scopes"`
	// Error is why the worker gave no list. The other workers' lists still stand.
	Error string `json:"error,omitempty"`
}

func allContainers(ctx context.Context, st *store.Store) ([]workerContainers, error) {
	workers, err := st.Workers(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, workerTimeout)
	defer cancel()
	lists := make([]workerContainers, len(workers))
	var group errgroup.Group
	group.SetLimit(16) // the requests share the server's connections to Redis
	for i, worker := range workers {
		group.Go(func() error {
			containers, err := consumer.Containers(ctx, st, worker.ID)
			lists[i] = workerContainers{Worker: worker.ID, Containers: containers}
			if err != nil {
				lists[i].Error = err.Error()
			} else {
				lists[i].Scopes, _ = consumer.ScopeContainers(ctx, st, worker.ID) // an older worker does not know the request
			}
			return nil
		})
	}
	return lists, group.Wait()
}
