package engine

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// Names are the host names by which jobs reach the service.
func (s *Service) Names() []string { return append([]string{s.Name}, s.Aliases...) }

// Account is the service's user. It never takes root from its image.
func (s *Service) Account(imageUser string) Account {
	if user, set := ParseAccount(s.User); set {
		return user
	}
	if user, numeric := ParseAccount(imageUser); numeric && user.UID != 0 {
		return user.WithoutRoot()
	}
	return Nobody
}

// Lockdown is for the service's container.
func (s *Service) Lockdown(user Account, volumes []string) *Lockdown {
	l := NewLockdown(user, s.Budget, volumes)
	// Databases require that they own their folders, and keep their sockets in /run.
	l.scratch(s.Budget.Scratch, user, slices.Concat([]string{"/run"}, volumes, s.WritablePaths)...)
	l.Hostname = s.Name
	return l
}

// StartedService is an engine's side of a service that may not be ready yet.
type StartedService interface {
	// Probe runs the readiness command once.
	Probe(ctx context.Context, command []string) error
	// StillRunning says how the service ended, if it has.
	StillRunning(ctx context.Context) error
	// WriteLog writes the last lines of its output.
	WriteLog(ctx context.Context, lines int, to io.Writer) error
}

// AwaitReady returns once the service is ready. An error has the end of its log.
func (s *Service) AwaitReady(ctx context.Context, started StartedService) error {
	if err := s.Readiness.await(ctx, started); err != nil {
		return fmt.Errorf("%w; its last log lines:\n%s", err, lastLines(ctx, started))
	}
	return nil
}

func (r *Readiness) await(ctx context.Context, started StartedService) error {
	if r == nil {
		return started.StillRunning(ctx)
	}
	grace := time.Now().Add(r.StartPeriod)
	for failures := 0; ; {
		counts := time.Now().After(grace)
		failure := r.probe(ctx, started)
		if failure == nil {
			return nil
		}
		if counts {
			failures++
		}
		if ctx.Err() != nil {
			return fmt.Errorf("not ready in time: %w", context.Cause(ctx))
		}
		if err := started.StillRunning(ctx); err != nil {
			return err
		}
		if failures == r.Retries {
			return fmt.Errorf("not ready after %d tries of its readiness command (%w)", failures, failure)
		}
		select {
		case <-time.After(r.Interval):
		case <-ctx.Done():
		}
	}
}

func (r *Readiness) probe(ctx context.Context, started StartedService) error {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	err := started.Probe(ctx, r.Command)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no answer in %v", r.Timeout)
	}
	return err
}

// lastLines works even after ctx has ended, since a timeout is one way for a service to fail.
func lastLines(ctx context.Context, started StartedService) string {
	const lines, bytes = 20, 4096
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	var log strings.Builder
	if err := started.WriteLog(ctx, lines, &log); err != nil {
		return err.Error()
	}
	return strings.TrimSpace(strings.ToValidUTF8(log.String()[max(0, log.Len()-bytes):], "?"))
}

// NoLog is the answer to a request for the log of a container that is not a service.
func NoLog(name, role string) error {
	return fmt.Errorf("%s is a %s container, and only services keep a log: a job's output is in its result", name, role)
}
