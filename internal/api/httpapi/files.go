package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const largestFile = 50 * limits.MiB

// measureFile prints the size of a regular file, and nothing for anything else.
const measureFile = `[ -f "./$1" ] && wc -c <"./$1" || :`

// FilePath names a file of a session.
type FilePath struct {
	SessionPath
	Path string `query:"path" required:"true" doc:"Relative to the folder in which the session's jobs start."`
}

type uploadInput struct {
	FilePath
	RequireState bool `query:"require_state" doc:"Answer 404 if the session has no container, instead of starting one."`
}

type uploaded struct {
	Path   string `json:"path"`
	Bytes  int    `json:"bytes"`
	Reused bool   `json:"reused" doc:"False if the upload started the session's container."`
}

type download struct {
	ContentType string `header:"Content-Type"`
	Disposition string `header:"Content-Disposition"`
	Length      int    `header:"Content-Length"`
	Body        []byte
}

func (s *Server) upload(ctx context.Context, input *uploadInput) (*reply[uploaded], error) {
	job, err := input.job(ctx)
	job.RequireState, job.FilesBase64 = input.RequireState, map[string][]byte{input.Path: nil}
	if err == nil {
		err = inURL(job.Validate())
	}
	if err != nil {
		return nil, err
	}
	data, err := s.readBody(ctx, largestFile)
	if err != nil {
		return nil, err
	}
	job.FilesBase64[input.Path] = data
	result, err := s.transfer(ctx, job)
	return &reply[uploaded]{uploaded{path.Clean(input.Path), len(data), result.Sandbox.Reused}}, err
}

// download asks for the size first, so that it holds memory only for that much,
// and not while the session's earlier jobs run.
func (s *Server) download(ctx context.Context, input *FilePath) (*download, error) {
	fetch, err := input.job(ctx)
	fetch.RequireState, fetch.Collect = true, []string{service.LiteralGlob(input.Path)}
	if err == nil {
		err = inURL(fetch.Validate())
	}
	if err != nil {
		return nil, err
	}
	measure := fetch
	measure.Command, measure.Collect = []string{"sh", "-c", measureFile, "sh", input.Path}, nil
	result, err := s.transfer(ctx, measure)
	if err != nil {
		return nil, err
	}
	missing := fieldProblem(http.StatusNotFound, "query.path", "the session has no readable regular file there; links are not followed")
	tooLarge := fieldProblem(http.StatusRequestEntityTooLarge, "query.path", fmt.Sprintf("the file is larger than the limit of %v", largestFile))
	size, err := strconv.ParseInt(strings.TrimSpace(result.Stdout), 10, 64)
	if err != nil {
		return nil, missing
	} else if limits.Bytes(size) > largestFile {
		return nil, tooLarge
	}

	lease := &callOf(ctx).lease
	if err := lease.Reserve(ctx, limits.Bytes(size), s.config.Patience); err != nil {
		return nil, err
	}
	defer lease.Shrink(0) // the response is counted as it is written
	result, err = s.transfer(ctx, fetch)
	switch data, found := result.File(path.Clean(input.Path)); {
	case err != nil:
		return nil, err
	case limits.Bytes(len(data)) > largestFile:
		return nil, tooLarge
	case found:
		return &download{"application/octet-stream", "attachment", len(data), data}, nil
	case result.Truncated:
		return nil, huma.Error502BadGateway(result.Error)
	default:
		return nil, missing
	}
}

// transfer runs a job that moves a file, in its turn among the session's jobs.
func (s *Server) transfer(ctx context.Context, job jobs.Job) (jobs.Result, error) {
	result, err := s.run(ctx, job, false)
	switch {
	case err != nil || result.Status == jobs.Succeeded:
		return result, err
	case result.Status == jobs.Rejected:
		return result, inURL(result.Rejection())
	case result.Status == jobs.Expired:
		return result, huma.Error504GatewayTimeout(result.Error)
	case result.Status.IsVerdict():
		return result, huma.Error422UnprocessableEntity(fmt.Sprintf("the transfer's job ended as %s: %s%.200s", result.Status, result.Error, result.Stderr))
	default:
		return result, huma.Error502BadGateway(fmt.Sprintf("the transfer's job ended as %s: %s", result.Status, result.Error))
	}
}
