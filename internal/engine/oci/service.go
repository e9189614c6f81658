//go:build linux

package oci

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/engine/oci/layers"
	"github.com/sandq/sandq/internal/supervisor/wire"
)

// startServices returns once all are ready.
func (h *handle) startServices(ctx context.Context, services []engine.Service) error {
	group, starting := errgroup.WithContext(ctx)
	for i := range services {
		group.Go(func() error {
			return engine.Within("service "+services[i].Name, h.startService(starting, &services[i]))
		})
	}
	return group.Wait()
}

// startService starts a container in the job's network namespace. Its first process is a supervisor that
// bounds its log, runs its probes, and ends with the job's container; see [wire.ServiceTool].
func (h *handle) startService(ctx context.Context, service *engine.Service) error {
	s, f := h.sandbox, h.service(service.Name)
	image, err := s.serviceImage(ctx, service.Image)
	if err != nil {
		return err
	}
	r, err := s.newRecord(ctx, f, engine.Request{Budget: service.Budget})
	if err != nil {
		return err
	}
	r.Role = roleService
	r.Env = engine.LastWins(slices.Concat(
		[]string{defaultPath, "HOSTNAME=" + service.Name}, image.Config.Env, engine.Assignments(service.Environment)))
	order, err := h.serviceOrder(service, r, image)
	if err != nil {
		return err
	}
	lock, err := f.create(r)
	defer closeAll(lock)
	if err != nil {
		return err
	}
	started := &startedService{folder: f}
	defer func() { closeAll(started.probes, started.stderr.File) }()
	files, err := started.open(h.init())
	if err != nil {
		return err
	}
	started.stderr, err = s.run(ctx, order, image, files...)
	if err != nil {
		return err
	}
	return service.AwaitReady(ctx, started)
}

func (h *handle) serviceOrder(service *engine.Service, r *record, image *layers.Image) (_ *launching, err error) {
	s, f := h.sandbox, h.service(service.Name)
	command := service.Command
	if len(command) == 0 {
		command = image.Config.Cmd
	}
	if command = slices.Concat(image.Config.Entrypoint, command); len(command) == 0 {
		return nil, errors.New("neither it nor its image has a command")
	}
	user, watched := service.Account(image.Config.User), "0"
	if onlyRoot() {
		user = engine.Account{}
	}
	if s.spec.CgroupsOff {
		watched = strconv.FormatInt(int64(service.Budget.Memory), 10)
	}
	lockdown := service.Lockdown(user, volumesOf(image))
	lockdown.Budget.PIDs++ // the supervisor
	workingDir := path.Join("/", image.Config.WorkingDir)
	order := &launching{Folder: f, Files: s.hostFiles(h.Request, service.Name), Volumes: []string{workingDir}}
	order.Bundle, err = s.bundle(lockdown, r, append([]string{wire.ServiceTool, watched, workingDir}, command...),
		commonBinds(f, r, false), fmt.Sprintf("/proc/%d/ns/net", h.pid))
	return order, err
}

// startedService implements [engine.StartedService].
type startedService struct {
	folder
	stderr lastWords
	probes *os.File
	asked  int
}

// open returns the service's descriptors, without its stderr.
func (s *startedService) open(job process) ([]*os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	s.probes = os.NewFile(uintptr(fds[0]), "probes")
	files := []*os.File{2: os.NewFile(uintptr(fds[1]), "probes")}
	if files[0], err = job.open(unix.O_RDONLY); err == nil {
		files[1], err = os.Create(s.path("log"))
	}
	if err == nil {
		err = files[1].Chmod(0o644) // the runtime gives it to the service's user
	}
	if err != nil {
		closeAll(files...)
	}
	return files, err
}

func (s *startedService) Probe(ctx context.Context, command []string) error {
	s.asked++
	number := strconv.Itoa(s.asked) + "\x00"
	_ = s.probes.SetDeadline(time.Time{})
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = s.probes.SetDeadline(time.Now())
		close(interrupted)
	})
	defer func() {
		if !stop() {
			<-interrupted
		}
	}()
	_, err := s.probes.WriteString(number + strings.Join(command, "\x00"))
	for buffer := make([]byte, 4096); err == nil; {
		var n int
		n, err = s.probes.Read(buffer)
		if failure, ours := strings.CutPrefix(string(buffer[:n]), number); ours && failure == "" {
			return nil
		} else if ours {
			return errors.New(strings.ToValidUTF8(failure, "?"))
		}
	}
	return err
}

func (s *startedService) StillRunning(context.Context) error {
	running := s.init().running()
	said := s.stderr.take()
	r, err := s.record()
	switch {
	case running && said == "":
		return nil
	case said == wire.ServiceKilled || (said == "" && err == nil && r.Cgroup.oomKills() > 0):
		return errors.New("ran out of memory; raise its budget")
	}
	return errors.New(cmp.Or(said, "was killed"))
}

// WriteLog writes the last lines of a service's log, or all of it if lines is negative.
func (f folder) WriteLog(_ context.Context, lines int, to io.Writer) error {
	log, err := os.ReadFile(f.path("log"))
	if err != nil {
		return err
	}
	all := slices.Collect(bytes.Lines(log))
	if lines >= 0 {
		all = all[max(0, len(all)-lines):]
	}
	_, err = to.Write(bytes.Join(all, nil))
	return err
}
