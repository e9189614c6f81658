package dashboard

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sandq/sandq/internal/api/ports"
	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/sandbox"
)

// sessionPatience is how long the session's page waits for its worker.
const sessionPatience = 8 * time.Second

// Inside reaches the processes of a caller's session.
type Inside func(caller service.Caller, scopeKey string) *inside.Session

// Links lists a session's listening ports, for the operator who sent the request.
type Links func(context.Context, *fleet.Session) ([]ports.Link, error)

type sessionPage struct {
	fleet.History
	// Session is nil once it has no worker, and Container while it has none.
	Session   *fleet.Session         `json:"session"`
	Container *sandbox.ContainerInfo `json:"container"`
	Processes []inside.Process       `json:"processes"`
	Ports     []ports.Link           `json:"ports"`
	// Unfinished are its running and waiting jobs, in order.
	Unfinished []fleet.UnfinishedJob `json:"unfinished"`
	// Problem is why the worker's part is missing.
	Problem string `json:"problem,omitempty"`
}

func describeSession(
	ctx context.Context, st Fleet, enter Inside, links Links, key string,
) (page sessionPage, err error) {
	if !refForm.MatchString(key) {
		return page, fleet.ErrNotFound
	}
	page.History, err = st.History(ctx, key)
	if err != nil {
		return page, err
	}
	page.Unfinished, err = st.UnfinishedJobs(ctx, key)
	if err != nil {
		return page, err
	}
	session, err := st.Session(ctx, key)
	if errors.Is(err, fleet.ErrNotFound) && len(page.Jobs)+len(page.Endings)+len(page.Unfinished) > 0 {
		return page, nil
	} else if err != nil {
		return page, err
	}
	page.Session, page.Problem = &session, session.Detail
	if session.State != fleet.SessionRunning {
		return page, nil
	}

	ctx, cancel := context.WithTimeout(ctx, sessionPatience)
	defer cancel()
	var listing sync.WaitGroup
	var unlisted, unlinked error
	listing.Go(func() { page.Ports, unlinked = links(ctx, &session) })
	listing.Go(func() { page.Processes, unlisted = enter(service.Caller{Tenant: session.Tenant}, key).Processes(ctx) })
	page.Container, err = containerOf(ctx, st, &session)
	listing.Wait()
	err = errors.Join(err, unlisted, unlinked)
	if err != nil && !errors.Is(err, inside.ErrNoSession) && !errors.Is(err, service.ErrNoSession) {
		page.Problem = "The worker did not say all: " + err.Error()
	}
	return page, nil
}

func containerOf(ctx context.Context, st Fleet, session *fleet.Session) (*sandbox.ContainerInfo, error) {
	worker := st.Callee(session.Worker, 0)
	scopes, err := methods.SessionContainers.Call(ctx, worker, fleet.None{})
	found := slices.IndexFunc(scopes, func(scope methods.SessionContainer) bool { return scope.Key == session.Key })
	if found < 0 {
		return nil, err
	}
	info, err := methods.DescribeContainer.Call(ctx, worker, methods.ContainerRef(scopes[found].Container))
	if err != nil {
		return nil, err
	}
	info.Image = scopes[found].Image
	return &info, nil
}
