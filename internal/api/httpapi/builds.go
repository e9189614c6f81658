package httpapi

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

type buildInput struct {
	Sandbox    string   `query:"sandbox" default:"default" doc:"A sandbox with profile: machine."`
	Tag        string   `query:"tag" doc:"A name for the tenant's jobs, which keeps the image until it is deleted."`
	Dockerfile string   `query:"dockerfile" default:"Dockerfile" doc:"A path in the context."`
	Target     string   `query:"target" doc:"The stage to build; by default, the last."`
	Args       []string `query:"arg,explode" doc:"NAME=VALUE, for an ARG."`
	NoCache    bool     `query:"no_cache" doc:"Run every step again."`
	Accept     string   `header:"Accept" doc:"With text/event-stream, the log comes as it is written."`
}

type describeInput struct {
	Sandbox string `query:"sandbox" default:"default"`
	Image   string `query:"image" maxLength:"256" doc:"By default, the sandbox's own."`
}

type untagInput struct {
	Tag string `query:"tag" required:"true"`
}

type builtTag struct {
	Tag     string    `json:"tag"`
	Image   string    `json:"image"`
	Sandbox string    `json:"sandbox"`
	Created time.Time `json:"created"`
}

type tagList struct {
	Tags []builtTag `json:"tags" nullable:"false"`
}

func (r router) addBuildRoutes() {
	built := jsonOf[build.Image](r)
	built["text/event-stream"] = &huma.MediaType{Schema: &huma.Schema{Type: huma.TypeString}}
	add(r, route{
		pattern: "POST /v1/images/build", id: "build-image", summary: "Build an image from a tar with a Dockerfile",
		takes: bytesOf("application/x-tar"), gives: map[string]content{"200": built},
	}, r.buildImage)
	add(r, route{
		pattern: "GET /v1/images/config", id: "describe-image", summary: "Say how an image wants its programs started",
	}, r.describeImage)
	add(r, route{pattern: "GET /v1/images/tags", id: "list-tags", summary: "List the tenant's built images"}, r.listTags)
	add(r, route{pattern: "DELETE /v1/images/tags", id: "delete-tag", summary: "Delete a built image"}, r.deleteTag)
}

func (s *Server) buildRequest(ctx context.Context, input *buildInput) (request service.BuildRequest, _ error) {
	grant := callOf(ctx).grant
	if err := assignTenant(ctx, &jobs.Job{Sandbox: input.Sandbox}, "query.sandbox"); err != nil {
		return request, err
	}
	request = service.BuildRequest{Sandbox: input.Sandbox, Tag: input.Tag, Options: build.Options{
		Dockerfile: input.Dockerfile, Target: input.Target, NoCache: input.NoCache, Args: map[string]string{},
	}}
	for _, arg := range input.Args {
		name, value, set := strings.Cut(arg, "=")
		if name == "" || !set {
			return request, invalid("query.arg", "must be NAME=VALUE")
		}
		request.Args[name] = value
	}
	former, err := s.config.Service.Template(ctx, s.caller(ctx), fleet.TagName(input.Tag))
	if err == nil && !grant.Permits(former.Sandbox) {
		const taken = "is taken, in a sandbox that this token may not use"
		return request, fieldProblem(http.StatusForbidden, "query.tag", taken)
	} else if errors.Is(err, fleet.ErrNotFound) {
		err = nil
	}
	return request, err
}

// buildImage begins its answer with the first line of the log. What is refused before that gets an error's status.
func (s *Server) buildImage(ctx context.Context, input *buildInput) (*huma.StreamResponse, error) {
	body, err := callOf(ctx).bounded(build.MaxArchive)
	if err != nil {
		return nil, err
	}
	request, err := s.buildRequest(ctx, input)
	building, stop := context.WithCancel(ctx)
	log := make(chan string)
	if request.Archive = (problemReader{body}); strings.Contains(input.Accept, "text/event-stream") {
		request.Log = func(text string) {
			select {
			case log <- text:
			case <-building.Done():
			}
		}
	}
	var image build.Image
	go func() {
		defer close(log)
		defer stop()
		if err == nil {
			image, err = s.config.Service.BuildImage(building, s.caller(ctx), request)
		}
	}()
	first, logged := <-log
	if !logged && err != nil {
		_, _ = io.Copy(io.Discard, body) // most clients read no answer until they have sent it all
		return nil, buildProblem(err)
	}
	return &huma.StreamResponse{Body: func(response huma.Context) {
		if request.Log == nil {
			response.SetHeader("Content-Type", "application/json")
			_ = huma.DefaultJSONFormat.Marshal(response.BodyWriter(), &image) // nobody is left to tell
			return
		}
		s.streamEvents(ctx, response, func(following context.Context, stream *eventStream) {
			defer context.AfterFunc(following, stop)()
			_ = stream.log(first) // a failed write ends the context
			for text := range log {
				_ = stream.log(text)
			}
			if err == nil {
				_ = stream.send(lastEvent, "image", &image)
			} else if following.Err() == nil {
				problem, _ := errors.AsType[huma.StatusError](s.problem(ctx, buildProblem(err)))
				_ = stream.send(lastEvent, "error", problem)
			}
		})
	}}, nil
}

// log sends whole characters only.
func (e *eventStream) log(text string) error {
	return e.output(fleet.Event{Chunk: jobs.Chunk{Stream: "log", Data: []byte(text)}})
}

func buildProblem(err error) error {
	if failure, ok := errors.AsType[*build.Error](err); ok {
		detail := &huma.ErrorDetail{Message: failure.Reason, Location: "body", Value: failure}
		return huma.NewError(http.StatusUnprocessableEntity, failure.Error(), detail)
	}
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok {
		return invalid("query."+refusal.Field, refusal.Reason)
	}
	return err
}

func (s *Server) describeImage(ctx context.Context, input *describeInput) (*reply[imageinfo.Description], error) {
	if err := assignTenant(ctx, &jobs.Job{Sandbox: input.Sandbox}, "query.sandbox"); err != nil {
		return nil, err
	}
	description, err := s.config.Service.DescribeImage(ctx, s.caller(ctx), input.Sandbox, input.Image)
	return &reply[imageinfo.Description]{description}, buildProblem(err)
}

func (s *Server) listTags(ctx context.Context, _ *struct{}) (*reply[tagList], error) {
	tags, err := service.Tags(ctx, s.config.Service, s.caller(ctx))
	list := tagList{Tags: []builtTag{}}
	for _, tag := range tags {
		if callOf(ctx).grant.Permits(tag.Sandbox) {
			list.Tags = append(list.Tags, builtTag{tag.Name, tag.Image, tag.Sandbox, tag.Created})
		}
	}
	return &reply[tagList]{list}, err
}

func (s *Server) deleteTag(ctx context.Context, input *untagInput) (*struct{}, error) {
	tag, err := service.FindTag(ctx, s.config.Service, s.caller(ctx), input.Tag)
	if err == nil && !callOf(ctx).grant.Permits(tag.Sandbox) {
		err = service.ErrNoTag
	}
	if err != nil {
		return nil, err
	}
	return nil, s.config.Service.Untag(ctx, s.caller(ctx), tag)
}
