package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

const (
	// handedOver is printed by the command that an idle service's entrypoint is given, once it gets that far.
	handedOver = "sandq: the entrypoint has run"
	// longestEntrypoint bounds the wait for that, since an entrypoint need not run its command at all.
	longestEntrypoint = 15 * time.Second
	usualReadiness    = limits.Seconds(30)
)

// nameHosts makes the names mean the loopback, which the machines of a session share.
func nameHosts(ctx context.Context, machine *sandbox.Container, names string) error {
	const hostsFile = "/etc/hosts"
	files, line := inside.Over(machine.Call).Files("0"), "127.0.0.1\t"+names+"\n"
	var hosts []byte
	content, _, err := files.Read(ctx, hostsFile)
	if err == nil {
		hosts, err = records.Whole(hostsFile, content, limits.MiB)
		_ = content.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if strings.Contains(string(hosts), line) { // Docker gives the machines one file
		return nil
	}
	_, err = files.Write(ctx, hostsFile, strings.NewReader(strings.TrimSuffix(string(hosts), "\n")+"\n"+line), 0)
	return err
}

// program is a service's, in its machine.
type program struct {
	*inside.Session
	service *jobs.Service
}

// startProgram returns once the service is ready. An error has the end of its output.
func startProgram(
	ctx context.Context, machine *sandbox.Container, service *jobs.Service, image *imageinfo.Config,
) error {
	p := program{inside.Over(machine.Call), service}
	entrypoint, command := service.Entrypoint, service.Command
	if entrypoint == nil && len(command) == 0 {
		command = image.Cmd
	}
	if entrypoint == nil {
		entrypoint = image.Entrypoint
	}
	if service.Cwd != "" {
		_, _ = p.Files("0").MakeFolder(ctx, service.Cwd) // as Docker does; the start says if it is missing
	}
	// A machine stays up without a program.
	if all := slices.Concat(entrypoint, command); len(all) == 0 || isIdle(all) {
		return p.awaitReadiness(ctx, service.Readiness, false)
	}
	onlyEntrypoint := isIdle(command)
	if onlyEntrypoint {
		command = []string{"sh", "-c", "echo " + handedOver + "; exec sleep infinity"}
	}
	_, err := p.Start(ctx, inside.Command{
		ID: jobs.ServiceProcess, Argv: slices.Concat(entrypoint, command), Dir: service.Cwd, User: service.User,
		MergeOutput: true,
	})
	if err != nil {
		return errors.New(err.Error()) // it is no field of the job
	}
	readiness := service.Readiness
	if readiness == nil && !service.Main {
		readiness = jobs.ReadinessOf(image.Healthcheck)
	}
	if onlyEntrypoint {
		p.awaitEntrypoint(ctx)
	}
	if service.Once {
		_, err = p.Wait(ctx, jobs.ServiceProcess)
	}
	if err = cmp.Or(err, p.awaitReadiness(ctx, readiness, true)); err != nil {
		return fmt.Errorf("%w; its last output:\n%s", err, p.lastOutput(ctx))
	}
	return nil
}

// isIdle reports whether a command is one of those that only keep a container up.
func isIdle(command []string) bool {
	line := strings.TrimPrefix(strings.Join(command, " "), "sh -c ")
	return line == "sleep infinity" || line == "tail -f /dev/null"
}

func (p program) awaitEntrypoint(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, longestEntrypoint)
	defer cancel()
	var recent string
	_, _ = p.Follow(ctx, jobs.ServiceProcess, 0, func(chunk inside.Chunk) error {
		recent = recent[max(0, len(recent)-len(handedOver)):] + string(chunk.Data)
		if strings.Contains(recent, handedOver) {
			return io.EOF
		}
		return nil
	})
}

func (p program) awaitReadiness(ctx context.Context, readiness *jobs.Readiness, hasProgram bool) error {
	readiness = cmp.Or(readiness, &jobs.Readiness{})
	within := cmp.Or(readiness.WithinSeconds, usualReadiness)
	for began := time.Now(); ; {
		if hasProgram {
			if err := p.failure(ctx); err != nil {
				return err
			}
		}
		if len(readiness.Command) == 0 || p.service.Once {
			return nil
		}
		err := p.probe(ctx, readiness)
		if err == nil {
			return nil
		}
		// Most services are ready within moments, so the first tries come sooner.
		pause := min(time.Second, 100*time.Millisecond+time.Since(began)/4)
		if time.Since(began) > within.Duration() || !fleet.Sleep(ctx, pause) {
			return fmt.Errorf("not ready after %.0f s (%s)", time.Since(began).Seconds(), err.Error())
		}
	}
}

// failure says how the program ended, if it has and did not succeed. One that leaves a daemon exits with 0.
func (p program) failure(ctx context.Context) error {
	state, err := p.Process(ctx, jobs.ServiceProcess)
	switch {
	case err != nil || state.Running || state.ShellCode() == 0:
		return err
	case state.OutOfMemory:
		return errors.New("ran out of memory; raise its budget")
	}
	return fmt.Errorf("exited with code %d", state.ShellCode())
}

func (p program) probe(ctx context.Context, readiness *jobs.Readiness) error {
	const id = "readiness"
	_, err := p.Start(ctx, inside.Command{
		ID: id, Argv: readiness.Command, Dir: p.service.Cwd, User: p.service.User,
		Timeout: cmp.Or(readiness.TimeoutSeconds, usualReadiness).Duration(),
	})
	if err != nil {
		return err
	}
	ended, err := p.Wait(ctx, id)
	if err == nil && ended.ShellCode() != 0 {
		return fmt.Errorf("its readiness command exited with code %d", ended.ShellCode())
	}
	return err
}

// lastOutput works even after ctx has ended, since a timeout is one way for a service to fail.
func (p program) lastOutput(ctx context.Context) string {
	const kept = 2048
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	state, _ := p.Process(ctx, jobs.ServiceProcess)
	page, _ := p.Output(ctx, jobs.ServiceProcess, max(0, state.OutputBytes-kept), 0)
	if len(page.Chunks) == 0 {
		return ""
	}
	data := page.Chunks[0].Data // its streams are merged
	return text.Printable(strings.TrimSpace(string(data[:min(kept, len(data))])))
}
