package httpapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// largestFile bounds a transfer that runs as a job.
const largestFile = 50 * limits.MiB

const anyBytes = "application/octet-stream"

// FilePath names a file of a session.
type FilePath struct {
	SessionPath
	Path   string `query:"path" required:"true" doc:"Absolute, or after ~/ in the user's home, or relative to where the session's jobs start."`
	AsUser string `query:"as_user" doc:"Whose permissions apply. Any but the default user needs profile: machine."`
}

// viaJob reports whether the transfer runs as a job, behind the session's earlier ones, rather than
// as a direct call to the supervisor.
func (p *FilePath) viaJob() bool {
	return !path.IsAbs(p.Path) && !strings.HasPrefix(p.Path, "~/") && p.AsUser == "" && p.Service == ""
}

type uploadInput struct {
	FilePath
	RequireState bool   `query:"require_state" doc:"Answer 404 if the session has no container, instead of starting one."`
	Image        string `query:"image" doc:"The image with which to start the session, as a job's."`
	Mode         string `query:"mode" pattern:"^0?[0-7]{3,4}$" patternDescription:"an octal mode, such as 755" doc:"By default a file keeps its mode, and a new one has 644."`
}

type uploaded struct {
	Path   string `json:"path"`
	Bytes  int    `json:"bytes"`
	Reused bool   `json:"reused" doc:"False if the upload started the session's container."`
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
	if !input.viaJob() || input.Mode != "" {
		return s.uploadDirect(ctx, input)
	}
	file, err := s.file(ctx, &input.FilePath)
	if err != nil {
		return nil, err
	}
	file.Session.Image = input.Image
	data, err := s.readBody(ctx, largestFile)
	if err != nil {
		return nil, err
	}
	reused, err := file.Write(ctx, data, input.RequireState)
	return &reply[uploaded]{uploaded{path.Clean(input.Path), len(data), reused}}, transferProblem(err)
}

func (s *Server) uploadDirect(ctx context.Context, input *uploadInput) (*reply[uploaded], error) {
	session, err := s.inside(ctx, &input.SessionPath)
	if err != nil {
		return nil, err
	}
	job, _ := input.job(ctx) // it fails only for a service, whose session an upload never starts
	job.Image, job.RequireState = input.Image, input.RequireState
	mode, _ := strconv.ParseUint(input.Mode, 8, 32)
	reused := true
	entry, err := s.streamBody(ctx, inside.Largest, func(body io.Reader) (_ inside.Entry, err error) {
		if input.Service == "" && (!input.RequireState || input.Image != "") {
			reused, err = service.EnsureSession(ctx, s.config.Service, s.caller(ctx), job)
			if err != nil {
				return inside.Entry{}, transferProblem(err)
			}
		}
		return session.Files(input.AsUser).Write(ctx, input.Path, body, uint32(mode))
	})
	return &reply[uploaded]{uploaded{entry.Path, int(entry.Size), reused}}, insideProblem(err, filePlaces)
}

func (s *Server) download(ctx context.Context, input *FilePath) (*huma.StreamResponse, error) {
	if input.viaJob() {
		return s.downloadViaJob(ctx, input)
	}
	session, err := s.inside(ctx, &input.SessionPath)
	if err == nil {
		err = callOf(ctx).memory.Reserve(ctx, transferMemory, s.config.Patience)
	}
	if err != nil {
		return nil, err
	}
	content, entry, err := session.Files(input.AsUser).Read(ctx, input.Path)
	if err != nil {
		return nil, insideProblem(err, filePlaces)
	}
	return attachment(anyBytes, entry.Size, content), nil
}

// downloadViaJob asks for the size first, so that it holds memory only for that much, and not while
// the session's earlier jobs run.
func (s *Server) downloadViaJob(ctx context.Context, input *FilePath) (*huma.StreamResponse, error) {
	file, err := s.file(ctx, input)
	if err != nil {
		return nil, err
	}
	tooLarge := fieldProblem(
		http.StatusRequestEntityTooLarge, "query.path",
		fmt.Sprintf("the file is larger than the limit of %v", largestFile),
	)
	size, err := file.Size(ctx)
	if err != nil {
		return nil, transferProblem(err)
	} else if size > largestFile {
		return nil, tooLarge
	}

	share := &callOf(ctx).memory
	if err := share.Reserve(ctx, size, s.config.Patience); err != nil {
		return nil, err
	}
	defer share.Shrink(0) // the response is counted as it is written
	data, err := file.Read(ctx)
	if limits.Bytes(len(data)) > largestFile {
		return nil, tooLarge
	}
	return attachment(anyBytes, int64(len(data)), io.NopCloser(bytes.NewReader(data))), transferProblem(err)
}

func transferProblem(err error) error {
	switch failure, failed := errors.AsType[*service.TransferError](err); {
	case errors.Is(err, service.ErrNoFile):
		return fieldProblem(http.StatusNotFound, "query.path", err.Error())
	case !failed:
		return inURL(err)
	case failure.Status == jobs.Expired:
		return huma.Error504GatewayTimeout(err.Error())
	case failure.Status == jobs.OutOfDisk:
		return insideProblem(fmt.Errorf("%w: %s", inside.ErrNoSpace, failure.Reason), nil)
	case failure.Status.IsVerdict():
		return huma.Error422UnprocessableEntity(err.Error())
	default:
		return huma.Error502BadGateway(err.Error())
	}
}
