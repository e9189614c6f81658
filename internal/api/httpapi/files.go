package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const largestFile = 50 * limits.MiB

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

func (s *Server) file(ctx context.Context, input *FilePath) (*service.File, error) {
	session, err := input.job(ctx)
	if err != nil {
		return nil, err
	}
	file := &service.File{Jobs: s.config.Service, Caller: s.caller(ctx), Session: session, Path: input.Path}
	return file, inURL(file.Validate())
}

func (s *Server) upload(ctx context.Context, input *uploadInput) (*reply[uploaded], error) {
	file, err := s.file(ctx, &input.FilePath)
	if err != nil {
		return nil, err
	}
	data, err := s.readBody(ctx, largestFile)
	if err != nil {
		return nil, err
	}
	reused, err := file.Write(ctx, data, input.RequireState)
	return &reply[uploaded]{uploaded{path.Clean(input.Path), len(data), reused}}, transferProblem(err)
}

// download asks for the size first, so that it holds memory only for that much,
// and not while the session's earlier jobs run.
func (s *Server) download(ctx context.Context, input *FilePath) (*download, error) {
	file, err := s.file(ctx, input)
	if err != nil {
		return nil, err
	}
	tooLarge := fieldProblem(http.StatusRequestEntityTooLarge, "query.path", fmt.Sprintf("the file is larger than the limit of %v", largestFile))
	size, err := file.Size(ctx)
	if err != nil {
		return nil, transferProblem(err)
	} else if size > largestFile {
		return nil, tooLarge
	}

	lease := &callOf(ctx).lease
	if err := lease.Reserve(ctx, size, s.config.Patience); err != nil {
		return nil, err
	}
	defer lease.Shrink(0) // the response is counted as it is written
	data, err := file.Read(ctx)
	if limits.Bytes(len(data)) > largestFile {
		return nil, tooLarge
	}
	return &download{"application/octet-stream", "attachment", len(data), data}, transferProblem(err)
}

func transferProblem(err error) error {
	switch failure, failed := errors.AsType[*service.TransferError](err); {
	case errors.Is(err, service.ErrNoFile):
		return fieldProblem(http.StatusNotFound, "query.path", err.Error())
	case !failed:
		return inURL(err)
	case failure.Status == jobs.Expired:
		return huma.Error504GatewayTimeout(err.Error())
	case failure.Status.IsVerdict():
		return huma.Error422UnprocessableEntity(err.Error())
	default:
		return huma.Error502BadGateway(err.Error())
	}
}
