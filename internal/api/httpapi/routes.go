package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/api/dashboard"
	"github.com/sandq/sandq/internal/api/memory"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// content describes a body by media type.
type content = map[string]*huma.MediaType

// route describes an operation. Handlers read bodies themselves, within the
// memory budget, so takes and gives only document what huma cannot see.
type route struct {
	pattern, id, summary string
	// status is that of success, if it is not the usual one.
	status int
	takes  content
	gives  map[string]content
	// needsRedis documents that the embedded mode answers 501.
	needsRedis bool
}

// reply is a response with a JSON body.
type reply[T any] struct{ Body T }

type router struct {
	*Server
	api huma.API
}

func add[I, O any](r router, described route, handle func(context.Context, *I) (*O, error)) {
	method, path, _ := strings.Cut(described.pattern, " ")
	operation := huma.Operation{
		Method: method, Path: path, OperationID: described.id, Summary: described.summary,
		DefaultStatus: described.status,
	}
	if !slices.Contains(publicPaths, path) && !strings.HasPrefix(path, tokenPrefix) {
		operation.Security = []map[string][]string{{"token": {}}}
	}
	if described.needsRedis {
		operation.Description = "Needs Redis."
	}
	r.actions[described.pattern] = described.id
	huma.Register(r.api, operation, func(ctx context.Context, input *I) (*O, error) {
		if r.config.Audit != nil {
			noteTargets(ctx, callOf(ctx).request)
		}
		output, err := handle(ctx, input)
		if err != nil {
			return nil, r.problem(ctx, err)
		}
		return output, nil
	})

	item := r.api.OpenAPI().Paths[path]
	documented := map[string]*huma.Operation{
		http.MethodGet: item.Get, http.MethodPost: item.Post, http.MethodPut: item.Put, http.MethodDelete: item.Delete,
	}[method]
	if described.takes != nil {
		documented.RequestBody = &huma.RequestBody{Required: true, Content: described.takes}
	}
	for status, body := range described.gives {
		documented.Responses[status] = &huma.Response{Description: "Success", Content: body}
	}
}

func jsonOf[T any](r router) content {
	return content{
		"application/json": {Schema: r.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[T](), true, "")},
	}
}

func bytesOf(mediaType string) content {
	return content{mediaType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}
}

// size documents [limits.Bytes], which huma would take for a string.
type size struct{}

// Schema implements [huma.SchemaProvider].
func (size) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{Description: `Bytes: a number or, in a request, text such as "512MiB".`,
		OneOf: []*huma.Schema{{Type: huma.TypeInteger}, {Type: huma.TypeString}}}
}

// pythonValue documents [jobs.Value], which huma would take for a string.
type pythonValue struct{}

// Schema implements [huma.SchemaProvider].
func (pythonValue) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{
		Description: `Any JSON value. What JSON lacks is an object with one member, such as {"$tuple": [1, 2]}.`,
	}
}

// schemaName keeps the names that generated clients know.
func schemaName(t reflect.Type, hint string) string {
	name := huma.DefaultSchemaNamer(t, hint)
	if strings.HasSuffix(t.PkgPath(), "/score") {
		return "Score" + name
	}
	return cmp.Or(
		map[string]string{"JobState": "JobStatus", "Request": "FusionRequest", "Response": "FusionResponse"}[name],
		name,
	)
}

// dashboardFleet is a [dashboard.Fleet].
type dashboardFleet struct {
	*store.Store
	service.Usages
}

func (s *Server) addRoutes() {
	config := huma.DefaultConfig("sandq", cmp.Or(s.config.Version, "dev"))
	// No docs page, which would load its scripts from elsewhere, and no "$schema" in bodies.
	config.DocsPath, config.SchemasPath, config.OpenAPIPath, config.CreateHooks = "", "", "", nil
	config.RejectUnknownQueryParameters = true
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"token": {Type: "http", Scheme: "bearer"}}
	config.Components.Schemas = huma.NewMapRegistry("#/components/schemas/", schemaName)
	config.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[limits.Bytes](), reflect.TypeFor[size]())
	config.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[jobs.Value](), reflect.TypeFor[pythonValue]())
	config.Components.Schemas.RegisterTypeAlias(reflect.TypeFor[jsontext.Value](), reflect.TypeFor[anyJSON]())
	r := router{s, humago.New(s.mux, config)}

	r.addJobRoutes()
	r.addBatchRoutes()
	r.addSessionRoutes()
	r.addProcessRoutes()
	r.addPathRoutes()
	r.addFusionRoutes()
	r.addScoreRoutes()
	r.addImageRoutes()
	r.addWorkerRoutes()
	r.addUsageRoute()
	add(r, route{pattern: "GET /healthz", id: "health", summary: "Answer while the process lives"}, says("ok"))
	add(r, route{pattern: "GET /readyz", id: "ready", summary: "Answer 200 while jobs can be accepted"}, s.ready)

	// Responses gain fields over time, and generated clients must let them.
	for name, schema := range config.Components.Schemas.Map() {
		if !slices.Contains([]string{"Job", "Test", "Checker", "Budget", "ScoreRequest"}, name) {
			schema.AdditionalProperties = nil
		}
	}
	config.Components.Schemas.Map()["Test"].Required = nil // a case has either input and output, or a call
	document, err := json.Marshal(r.api.OpenAPI())
	if err != nil {
		panic(err)
	}
	s.mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(document)
	})
	s.mux.Handle("GET /{$}", http.RedirectHandler(dashboard.PagePath, http.StatusFound))
	s.mux.Handle(dashboard.PagePath, dashboard.Page())
	var operatorView dashboard.Fleet
	if st := s.config.Service.Fleet(); st != nil {
		operatorView = dashboardFleet{st, s.config.Service}
	}
	operatorAPI := dashboard.API(operatorView, s.config.Service.Inside, s.portLinks)
	s.mux.Handle(dashboard.APIPath, http.MaxBytesHandler(operatorAPI, int64(memory.SmallBody)))
	s.mux.HandleFunc("/", s.unrouted)
}

func says(word string) func(context.Context, *struct{}) (*reply[string], error) {
	return func(context.Context, *struct{}) (*reply[string], error) { return &reply[string]{word}, nil }
}

func (s *Server) ready(ctx context.Context, _ *struct{}) (*reply[string], error) {
	ctx, stop := context.WithTimeout(ctx, s.config.Patience/5)
	defer stop()
	if s.config.Service.Ready(ctx) != nil {
		return nil, tryLater(http.StatusServiceUnavailable, "Redis does not answer")
	}
	return &reply[string]{"ok"}, nil
}

// unrouted answers 404 and 405 as problem JSON, in place of the mux's plain text.
func (s *Server) unrouted(w http.ResponseWriter, r *http.Request) {
	allowed := map[string]bool{}
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "/" {
			allowed[method] = true
		}
	}
	if methods := strings.Join(slices.Sorted(maps.Keys(allowed)), ", "); methods != "" {
		writeProblem(w, withHeader(huma.Error405MethodNotAllowed("this route takes "+methods), "Allow", methods))
		return
	}
	writeProblem(w, huma.Error404NotFound("there is no such route; /openapi.json lists them"))
}
