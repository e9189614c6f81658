//go:build linux

package oci

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/supervisor"
)

var errHasGone = fmt.Errorf("%w: it has gone", engine.ErrNotResumable)

// Resume implements [engine.Resumer].
func (s *Sandbox) Resume(ctx context.Context, id string, owner int64) (*engine.Container, engine.Request, error) {
	h, err := s.findResumable(id)
	if err != nil {
		return nil, engine.Request{}, err
	}
	if h.Settings != s.spec.Digest() {
		return nil, engine.Request{}, engine.ErrOtherSettings
	}
	c, err := h.takeOver(ctx, owner)
	if errors.Is(err, engine.ErrGone) {
		err = errHasGone
	}
	if err != nil {
		h.Release()
	}
	return c, h.Request, err
}

func (s *Sandbox) findResumable(id string) (*handle, error) {
	f, r, err := s.find(id)
	if errors.Is(err, engine.ErrNoContainer) || (err == nil && !f.init().running()) {
		return nil, errHasGone
	} else if err != nil {
		return nil, err
	}
	token, err := f.token()
	if err != nil {
		return nil, err
	}
	switch _, protected := ownerOf(token); {
	case token == condemned:
		return nil, errHasGone
	case !protected || r.Deployment != s.host.Deployment:
		return nil, fmt.Errorf("%w: no worker of this deployment left it to be resumed", engine.ErrNotResumable)
	case r.PIDs != ownPIDs():
		return nil, fmt.Errorf("%w: it runs in another pid namespace", engine.ErrNotResumable)
	}
	image, err := layers.Held(string(f))
	if err != nil {
		return nil, err
	}
	return s.newHandle(f, r, image), nil
}

// claim makes this process the container's owner.
func (h *handle) claim(ctx context.Context, owner int64) (err error) {
	h.owner, h.pid = owner, h.init().pid()
	if owner == 0 {
		token, _ := h.token()
		former, _ := ownerOf(token)
		h.owner = former + 1
	}
	if err := h.Protect(ctx); err != nil {
		return err
	}
	h.lock, err = h.hold()
	return err
}

func (h *handle) takeOver(ctx context.Context, owner int64) (*engine.Container, error) {
	err := h.claim(ctx, owner)
	if err == nil {
		h.stderr.File, err = h.init().open(unix.O_RDONLY)
	}
	if err == nil {
		err = h.installTrust()
	}
	if err != nil {
		return nil, err
	}
	h.thaw(h.record, nil)                      // the former owner may have left it frozen
	if err := h.startRouter(ctx); err != nil { // a service manager may have ended it with that worker
		h.sandbox.host.Logger.Warn("a resumed container has no network", "container", h.id(), "error", err)
	}
	// The spec is the same, but env_allowlist and the worker's own variables may not be.
	variables := engine.ChangedVariables(h.Env, h.sandbox.environment(h.folder, h.Request, h.base))
	return engine.Resume(ctx, h.parts(variables))
}

// outranks fails if the token is a later owner's.
func (h *handle) outranks(token string) error {
	if owner, _ := ownerOf(token); owner > h.owner {
		return engine.ErrFencedOff
	}
	return nil
}

func (h *handle) mayUse(token string) error {
	if token == condemned || !h.init().running() {
		return engine.ErrGone
	}
	return h.outranks(token)
}

func (h *handle) stillOurs() error {
	return h.passToken(func(token string) (string, error) { return token, h.mayUse(token) })
}

// Protect implements [engine.Reattacher]. Each call checks that this process is still the owner.
func (h *handle) Protect(context.Context) error {
	return h.passToken(func(token string) (string, error) { return protectedBy(h.owner), h.mayUse(token) })
}

// Reattach implements [engine.Reattacher].
func (h *handle) Reattach(_ context.Context, command []string) (engine.Stream, error) {
	stream, theirs, err := h.newStream()
	if err != nil {
		return nil, err
	}
	defer closeAll(theirs...)
	if err := h.bring(stream, command, theirs); err != nil {
		stream.Abort()
		return nil, err
	}
	return stream, nil
}

// bring starts the command on the host, in only the container's network namespace. No job can see its
// process, and it starts even if jobs have used up the memory or the pids. It is this process's child, not
// the shim's, which has no say in the user namespace of an earlier worker's shim.
func (h *handle) bring(s *stream, command []string, stdio []*os.File) error {
	// Opened before the check that the container runs, they cannot be those of another process.
	network, networkErr := os.Open(fmt.Sprintf("/proc/%d/ns/net", h.pid))
	users, usersErr := os.Open(fmt.Sprintf("/proc/%d/ns/user", h.pid))
	defer closeAll(network, users)
	if err := h.stillOurs(); err != nil {
		return err
	}
	if err := errors.Join(networkErr, usersErr); err != nil {
		return err
	}
	argv := []string{findProgram("nsenter"), "--net=/proc/self/fd/3"}
	if os.Geteuid() != 0 {
		argv = append(argv, "--user=/proc/self/fd/4", "--preserve-credentials")
	}
	argv = append(argv, filepath.Join(h.Files, strings.TrimPrefix(command[0], supervisor.Volume)))
	if h.Runtime.gVisor() { // its sockets are not the host's
		argv = h.Runtime.command(h.folder, true)
		argv = append(argv, "exec", "--user", engine.StreamUser.String(), h.id(), command[0])
	}
	return s.start(append(argv, command[1:]...), stdio, network, users)
}
