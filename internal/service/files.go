package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// ErrNoFile is for a path with nothing to download.
var ErrNoFile = errors.New("the session has no readable regular file there; links are not followed")

// TransferError is for a transfer whose job did not do its work.
type TransferError struct {
	Status jobs.Status
	Reason string
}

func (e *TransferError) Error() string {
	return fmt.Sprintf("the transfer's job ended as %s: %s", e.Status, e.Reason)
}

// Runner is the part of a service that runs a job and waits for it.
type Runner interface {
	Run(ctx context.Context, request Request) (jobs.Result, error)
}

// File is a file of a session. Each transfer is a job, which waits its turn among the session's others. It runs no
// program, so what the session's next result has to report, such as a loss, is left for that.
type File struct {
	Jobs   Starter
	Caller Caller
	// Session is a job with nothing but the session's sandbox, scope and identity.
	Session jobs.Job
	// Path is relative to the folder in which the session's jobs start.
	Path string
}

// Validate refuses a path that no transfer could use.
func (f *File) Validate() error { return new(f.writing(nil)).Validate() }

func (f *File) writing(data []byte) jobs.Job {
	job := f.Session
	job.Command, job.StartOnly, job.FilesBase64 = nil, true, map[string][]byte{f.Path: data}
	return job
}

// Write starts the session if need be, unless its state is required.
func (f *File) Write(ctx context.Context, data []byte, requireState bool) (reused bool, _ error) {
	job := f.writing(data)
	job.RequireState = requireState
	result, err := f.transfer(ctx, job)
	return result.Sandbox.Reused, err
}

// Size never starts the session.
func (f *File) Size(ctx context.Context) (limits.Bytes, error) {
	job := f.Session
	job.RequireState = true
	if _, err := f.transfer(ctx, job); err != nil {
		return 0, err
	}
	entry, err := f.Jobs.Inside(f.Caller, job.ScopeKey()).Files("").Stat(ctx, "./"+f.Path)
	_, refused := errors.AsType[*jobs.FieldError](err)
	switch {
	case errors.Is(err, inside.ErrNoSession):
		return 0, ErrNoSession
	case refused, errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission), errors.Is(err, inside.ErrNotFolder),
		err == nil && entry.Type != "file":
		return 0, ErrNoFile
	}
	return limits.Bytes(entry.Size), err
}

// Read never starts the session.
func (f *File) Read(ctx context.Context) ([]byte, error) {
	job := f.Session
	job.RequireState, job.Collect = true, []string{LiteralGlob(f.Path)}
	result, err := f.transfer(ctx, job)
	switch data, found := result.File(path.Clean(f.Path)); {
	case err != nil || found:
		return data, err
	case result.Truncated:
		return nil, &TransferError{jobs.Error, result.Error}
	default:
		return nil, ErrNoFile
	}
}

func (f *File) transfer(ctx context.Context, job jobs.Job) (jobs.Result, error) {
	job.Command, job.StartOnly = nil, true
	result, err := f.Jobs.Run(ctx, Request{Caller: f.Caller, Job: job, Discard: true})
	switch {
	case err != nil || result.Status == jobs.Succeeded:
		return result, err
	case result.ErrorField == "session":
		return result, fleet.ErrPaused
	case result.Status == jobs.Rejected:
		return result, result.Rejection()
	default:
		return result, &TransferError{result.Status, fmt.Sprintf("%s%.200s", result.Error, result.Stderr)}
	}
}

var globEscaper = strings.NewReplacer("*", "[*]", "?", "[?]", "[", "[[]", "{", "[{]", "}", "[}]", `\`, `[\\]`)

// LiteralGlob is a pattern for a job's collect that matches only the given path.
func LiteralGlob(name string) string { return globEscaper.Replace(name) }
