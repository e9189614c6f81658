package httpapi

import (
	"context"
	"errors"
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

type imagesInput struct {
	Sandbox string `query:"sandbox" default:"default"`
}

type pullRequest struct {
	Images []string `json:"images" doc:"Up to 1,000 names that match the sandbox's allowed_images."`
}

type imageList struct {
	Images []imageinfo.ImageStatus `json:"images" nullable:"false"`
	Names  []string                `json:"names,omitempty" doc:"The request's images, in its order, as the list spells them."`
}

func (r router) addImageRoutes() {
	add(r, route{
		pattern: "GET /v1/images", id: "list-images", summary: "List a sandbox's allowed images on each worker",
	}, r.listImages)
	add(r, route{
		pattern: "POST /v1/images/pull", id: "pull-images",
		summary: "Start pulling images on every worker of a sandbox",
		status:  http.StatusAccepted, takes: jsonOf[pullRequest](r),
	}, r.pullImages)
	r.addBuildRoutes()
}

func (s *Server) listImages(ctx context.Context, input *imagesInput) (*reply[imageList], error) {
	return s.images(ctx, input.Sandbox, nil)
}

func (s *Server) pullImages(ctx context.Context, input *imagesInput) (*reply[imageList], error) {
	body, err := s.readBody(ctx, 512*limits.KiB)
	if err != nil {
		return nil, err
	}
	var request pullRequest
	if json.Unmarshal(body, &request, json.RejectUnknownMembers(true)) != nil || len(request.Images) == 0 {
		return nil, invalid("body", `must be {"images": [NAME, …]}, with at least one name`)
	}
	return s.images(ctx, input.Sandbox, request.Images)
}

func (s *Server) images(ctx context.Context, sandbox string, pull []string) (*reply[imageList], error) {
	if err := assignTenant(ctx, &jobs.Job{Sandbox: sandbox}, "query.sandbox"); err != nil {
		return nil, err
	}
	statuses, err := s.config.Service.Images(ctx, s.caller(ctx), sandbox, pull)
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok && refusal.Field == "sandbox" {
		return nil, invalid("query.sandbox", refusal.Reason)
	} else if err != nil {
		return nil, err
	}
	list := imageList{Images: append([]imageinfo.ImageStatus{}, statuses...)}
	for _, name := range pull {
		list.Names = append(list.Names, imageinfo.Canonical(name))
	}
	return &reply[imageList]{list}, nil
}
