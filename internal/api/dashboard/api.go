package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/broker/methods"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
)

const requestTimeout = 20 * time.Second

var (
	errNoRedis = errors.New(
		"the dashboard shows a fleet, and this server has no Redis: start it with --redis or SANDQ_REDIS",
	)
	errSpan = errors.New("span must be a duration above zero, such as 15m")

	refForm = regexp.MustCompile(`^[0-9a-f]{1,64}$`)
)

// Fleet is what the dashboard reads and changes in Redis.
type Fleet interface {
	Workers(ctx context.Context) ([]fleet.Worker, error)
	Cordon(ctx context.Context, worker string, cordoned bool) (fleet.Worker, error)
	Drain(ctx context.Context, worker string, wait bool) (fleet.Drained, error)
	Callee(worker string, patience time.Duration) fleet.Callee
	Queues(ctx context.Context) ([]fleet.Queue, error)
	Samples(ctx context.Context, span time.Duration) ([]fleet.Sample, error)

	RecentJobs(ctx context.Context) ([]fleet.RecentJob, error)
	Job(ctx context.Context, ref fleet.Ref) (fleet.JobInfo, error)
	Cancel(ctx context.Context, ref fleet.Ref) error
	Batches(ctx context.Context) ([]fleet.Batch, error)
	CancelBatch(ctx context.Context, tenant, id string) error

	Sessions(ctx context.Context) ([]fleet.Session, error)
	Session(ctx context.Context, key string) (fleet.Session, error)
	History(ctx context.Context, key string) (fleet.History, error)
	UnfinishedJobs(ctx context.Context, key string) ([]fleet.UnfinishedJob, error)
	Losses(ctx context.Context) ([]fleet.Ending, error)
	CloseSession(ctx context.Context, key string) error
	service.Usages
}

// route's answer is sent as JSON.
type route func(ctx context.Context, r *http.Request) (any, error)

// API serves every tenant's data under [APIPath], so the caller must let only
// operators through. With no fleet, each route says that it needs Redis.
//
// Names travel in the query, where any text is safe: a path cannot hold "..".
func API(st Fleet, enter Inside, links Links) http.Handler {
	routes := map[string]route{
		"GET workers":  listing(st, Fleet.Workers),
		"GET queues":   listing(st, Fleet.Queues),
		"GET batches":  listing(st, Fleet.Batches),
		"GET sessions": listing(st, Fleet.Sessions),
		"GET jobs":     listing(st, Fleet.RecentJobs),
		"GET losses":   listing(st, Fleet.Losses),
		"GET session": func(ctx context.Context, r *http.Request) (any, error) {
			return describeSession(ctx, st, enter, links, query(r, "key"))
		},
		"GET samples": func(ctx context.Context, r *http.Request) (any, error) {
			span, err := time.ParseDuration(query(r, "span"))
			if err != nil || span <= 0 {
				return nil, errSpan
			}
			return st.Samples(ctx, span)
		},
		"GET usage": func(ctx context.Context, r *http.Request) (any, error) {
			days, _ := strconv.Atoi(query(r, "days"))
			return st.Usage(ctx, nil, days)
		},
		"GET job": func(ctx context.Context, r *http.Request) (any, error) {
			ref, err := jobRef(r)
			if err != nil {
				return nil, err
			}
			return st.Job(ctx, ref)
		},
		"GET containers": func(ctx context.Context, _ *http.Request) (any, error) { return allContainers(ctx, st) },
		"GET logs": func(ctx context.Context, r *http.Request) (any, error) {
			return methods.Logs.Call(ctx, st.Callee(query(r, "worker"), 0), container(r))
		},
		"DELETE container": func(ctx context.Context, r *http.Request) (any, error) {
			_, err := methods.RemoveContainer.Call(ctx, st.Callee(query(r, "worker"), 0), container(r))
			return nil, err
		},
		"DELETE session": func(ctx context.Context, r *http.Request) (any, error) {
			return nil, st.CloseSession(ctx, query(r, "key"))
		},
		"POST cordon": func(ctx context.Context, r *http.Request) (any, error) {
			return st.Cordon(ctx, query(r, "worker"), true)
		},
		"POST uncordon": func(ctx context.Context, r *http.Request) (any, error) {
			return st.Cordon(ctx, query(r, "worker"), false)
		},
		"POST drain": func(ctx context.Context, r *http.Request) (any, error) {
			return st.Drain(ctx, query(r, "worker"), false)
		},
		"POST cancel-batch": func(ctx context.Context, r *http.Request) (any, error) {
			return nil, st.CancelBatch(ctx, query(r, "tenant"), query(r, "id"))
		},
		"POST cancel-job": func(ctx context.Context, r *http.Request) (any, error) {
			ref, err := jobRef(r)
			if err != nil {
				return nil, err
			}
			return nil, st.Cancel(ctx, ref)
		},
	}
	mux := http.NewServeMux()
	for pattern, answer := range routes {
		if st == nil {
			answer = func(context.Context, *http.Request) (any, error) { return nil, errNoRedis }
		}
		if _, named := actions[pattern]; !named {
			panic("give the dashboard's route " + pattern + " an action")
		}
		method, name, _ := strings.Cut(pattern, " ")
		mux.Handle(method+" "+APIPath+name, answer)
	}
	return guarded(http.NewCrossOriginProtection().Handler(mux))
}

func listing[T any](st Fleet, list func(Fleet, context.Context) ([]T, error)) route {
	return func(ctx context.Context, _ *http.Request) (any, error) {
		items, err := list(st, ctx)
		return append([]T{}, items...), err // [] rather than null
	}
}

func query(r *http.Request, name string) string { return r.URL.Query().Get(name) }

func container(r *http.Request) methods.ContainerRef {
	return methods.ContainerRef(query(r, "container"))
}

// jobRef takes the ref from a listing, or a tenant and an id that a person typed.
func jobRef(r *http.Request) (fleet.Ref, error) {
	switch ref := query(r, "ref"); {
	case ref == "":
		return fleet.JobRef(query(r, "tenant"), query(r, "id")), nil
	case refForm.MatchString(ref):
		return fleet.Ref(ref), nil
	}
	return "", fleet.ErrNotFound
}

func (answer route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	noteTargets(ctx, r)
	value, err := answer(ctx, r)
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		status := statusOf(err)
		value = map[string]any{
			"status": status, "title": http.StatusText(status), "detail": text.RedactURLs(err.Error()),
		}
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(status)
	}
	_ = json.NewEncoder(w).Encode(value)
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, errSpan), errors.As(err, new(*jobs.FieldError)):
		return http.StatusBadRequest
	case errors.Is(err, fleet.ErrNotFound), errors.Is(err, fleet.ErrNoWorker):
		return http.StatusNotFound
	case errors.Is(err, fleet.ErrConflict):
		return http.StatusConflict
	case errors.Is(err, errNoRedis):
		return http.StatusNotImplemented
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	case service.IsUnavailable(err):
		return http.StatusServiceUnavailable
	}
	return http.StatusBadGateway // Redis or a worker refused
}
