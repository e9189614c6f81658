package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/build"
	"github.com/sandq/sandq/internal/compose"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// leaseSeconds is how long a session outlives a run that was killed.
	leaseSeconds = limits.Seconds(300)
	// longestRoomWait bounds the wait for other sessions to end.
	longestRoomWait = time.Hour

	usualBuildSeconds = limits.Seconds(600)
)

// environment is a session made from a task's folder.
type environment struct {
	machine
	attempt  *attempt
	settings *environmentSettings
	session  jobs.Job
	services []jobs.Service
	// user is the default one, and workdir where commands start.
	user, workdir string
	// ownTests is what the image has at /tests, if anything.
	ownTests *spool

	network network
	watch   watch

	stopRenewing context.CancelFunc
	renewing     sync.WaitGroup
}

// definition says how to make an environment.
type definition struct {
	settings *environmentSettings
	// folder has its Dockerfile and Compose file.
	folder string
	// phases are the networks that it will have, the first from its start.
	phases []networkSettings
	// uploads has a folder with neither file copied to the working folder.
	uploads bool
}

func composeFile(folder string) string {
	for _, name := range []string{"docker-compose.yaml", "docker-compose.yml"} {
		if exists(folder, name) {
			return filepath.Join(folder, name)
		}
	}
	return ""
}

func isDefined(folder string) bool { return exists(folder, "Dockerfile") || composeFile(folder) != "" }

// start returns an environment that is healthy. The caller closes it, even if there is an error too.
func (a *attempt) start(ctx context.Context, d definition) (*environment, error) {
	e := &environment{attempt: a, settings: d.settings}
	variables, err := a.expand(d.settings.Env)
	if err != nil {
		return e, err
	}
	plan, err := a.plan(ctx, d)
	if err != nil {
		return e, err
	}
	image, err := e.build(ctx, d, plan)
	if err != nil {
		return e, err
	}
	main := &e.services[slices.IndexFunc(e.services, func(s jobs.Service) bool { return s.Main })]
	e.user, e.workdir = cmp.Or(main.User, image.User, root), cmp.Or(d.settings.Workdir, main.Cwd, image.WorkingDir, "/")
	e.session = jobs.Job{
		Sandbox: a.Sandbox, Scope: jobs.ScopeSession, Image: main.Image,
		Identity: jobs.Identity{Agent: "task", User: a.Agent.Name, Session: uuid.NewString()},
		Budget:   e.watch.grant(&a.policy, "", main.Budget.Or(d.settings.budget())),
	}
	lease := jobs.Lease{
		LifetimeSeconds: leaseSeconds, Environment: merge(variables, main.Environment), Services: e.services,
		Labels: map[string]string{"task": strings.ToValidUTF8(a.task.Name, "?")},
	}
	main.Image, main.Environment, main.Budget = "", nil, limits.Budget{}
	e.network = newNetwork(a.policy.NetworkPolicy, d.phases, a.Offline || plan.Offline)
	err = e.network.enter(d.phases[0], func(rules *jobs.Network) error {
		lease.Network = rules
		return e.create(ctx, lease)
	})
	if err != nil {
		return e, explainStart(err)
	}
	return e, e.prepare(ctx, d)
}

// plan reads the folder's Compose file. Without one, it is Harbor's generated service alone.
func (a *attempt) plan(ctx context.Context, d definition) (*compose.Plan, error) {
	harbor := &compose.Harbor{
		Image: d.settings.Image, Dockerfile: exists(d.folder, "Dockerfile"),
		CPUs: d.settings.CPUs, MemoryMB: int64(d.settings.MemoryMB),
	}
	if a.ForceBuild && harbor.Dockerfile {
		harbor.Image = ""
	}
	project, file := compose.Project{Harbor: harbor, EnvFiles: map[string]string{}}, composeFile(d.folder)
	if file == "" && harbor.Image == "" && !harbor.Dockerfile {
		return nil, fail(InvalidTask, "%s has no Dockerfile, and %s no docker_image", d.folder, settingsFile)
	}
	if file != "" {
		text, err := a.task.readFile(file)
		if err != nil {
			return nil, fail(InvalidTask, "%v", err)
		}
		own, _ := a.expand(d.settings.Env) // the caller has seen any error
		project.File = string(records.Text(text))
		project.Variables = merge(variablesNamedIn(project.File, a.take), own)
		names, _ := fs.Glob(os.DirFS(d.folder), "*env*")
		for _, name := range names {
			if text, err := a.task.readFile(filepath.Join(d.folder, name)); err == nil {
				project.EnvFiles[name] = string(records.Text(text))
			}
		}
	}
	plan, err := compose.Read(ctx, project)
	if err != nil {
		return nil, fail(Unsupported, "%s: %v", cmp.Or(file, settingsFile), err)
	}
	return plan, nil
}

// build makes the plan's images and sets the environment's services. It returns the main image's configuration.
func (e *environment) build(ctx context.Context, d definition, plan *compose.Plan) (main imageinfo.Config, _ error) {
	a, seconds := e.attempt, valueOr(d.settings.BuildSeconds, usualBuildSeconds)
	building, cancel := context.WithTimeout(ctx, seconds.Duration())
	defer cancel()
	for _, planned := range plan.Machines {
		made := planned.Service
		config, err := a.imageOf(building, d.folder, &made, planned.Builds)
		if err != nil && ctx.Err() == nil && building.Err() != nil {
			return main, fail(BuildFailed, "it was not built within build_timeout_sec, %v", seconds)
		} else if err != nil {
			return main, explainBuild(made.Name, err)
		}
		host := config.Labels[build.UnreachedLabel]
		if host != "" && !a.Offline && a.policy.NetworkPolicy != jobs.NetworkUnrestricted {
			a.doubtNetwork("the build of "+made.Name, host)
		}
		if made.Main {
			main = config
		} else {
			made.Budget = e.watch.grant(&a.policy, made.Name, made.Budget)
		}
		e.services = append(e.services, made)
	}
	return main, nil
}

// imageOf builds or pulls a service's image, and gives the service its name.
func (a *attempt) imageOf(
	ctx context.Context, folder string, made *jobs.Service, builds []compose.Build,
) (config imageinfo.Config, _ error) {
	if len(builds) == 0 {
		described, err := a.Backend.DescribeImage(ctx, service.Caller{}, a.Sandbox, made.Image)
		return described.Config, err
	}
	log := a.logs.open("build.log")
	defer log.Close()
	for _, b := range builds {
		contextFolder := filepath.Join(folder, b.Context)
		if err := a.task.own(contextFolder); err != nil {
			return config, err
		}
		files, err := build.Folder(contextFolder)
		if err != nil {
			return config, fail(InvalidTask, "%v", err)
		}
		options := build.Options{
			Dockerfile: b.Dockerfile, Inline: b.Inline, Target: b.Target, Args: b.Args, KeepIgnored: b.OnTop,
			Log: func(text string) { _, _ = log.Write([]byte(text)) },
		}
		if b.OnTop {
			options.Args = map[string]string{compose.BaseArgument: made.Image}
		}
		image, err := a.Backend.BuildImage(ctx, service.Caller{}, service.BuildRequest{
			Sandbox: a.Sandbox, Context: files, Options: options,
		})
		files.Close()
		if err != nil {
			return config, err
		}
		made.Image, config = image.Name, image.Config
	}
	return config, nil
}

func explainBuild(name string, err error) error {
	if failed, ok := errors.AsType[*build.Error](err); ok {
		outcome := map[build.Kind]Outcome{build.Refused: Unsupported, build.Failed: BuildFailed, build.Limit: Limit}
		return fail(outcome[failed.Kind], "building %s: %s", name, strings.TrimSpace(failed.Error()+"\n"+failed.Output))
	}
	if _, refused := errors.AsType[*jobs.FieldError](err); refused {
		return fail(Unsupported, "%s: %v", name, err)
	}
	return fmt.Errorf("getting the image of %s: %w", name, err)
}

func explainStart(err error) error {
	if _, refused := errors.AsType[*jobs.FieldError](err); refused {
		return fail(Unsupported, "%v", err)
	}
	if failed, ok := errors.AsType[*service.StartError](err); ok && strings.HasPrefix(failed.Reason, "service ") {
		return fail(EnvironmentFailed, "%s", failed.Reason)
	}
	return err
}

// create waits for room, and keeps the session's lease from ending until it is closed.
func (e *environment) create(ctx context.Context, lease jobs.Lease) (err error) {
	backend, key := e.attempt.Backend, e.session.ScopeKey()
	request := service.SessionRequest{Session: e.session, Lease: lease}
	for began := time.Now(); ; {
		_, _, err = backend.CreateSession(ctx, service.Caller{}, request)
		if !errors.Is(err, fleet.ErrNoRoom) || time.Since(began) > longestRoomWait || !fleet.Sleep(ctx, time.Second) {
			break
		}
	}
	if err != nil {
		return err
	}
	e.machine = machine{backend.InsideService(service.Caller{}, key, "")}
	ctx, e.stopRenewing = context.WithCancel(ctx)
	e.renewing.Go(func() {
		for fleet.Sleep(ctx, leaseSeconds.Duration()/10) {
			// If it has gone, the next call says so.
			_, _ = backend.ExtendSession(ctx, service.Caller{}, key, leaseSeconds)
		}
	})
	return nil
}

func (e *environment) prepare(ctx context.Context, d definition) (err error) {
	if err := cmp.Or(e.share(ctx, agentLogs, artifactsFolder, verifierFolder), e.makeWorkdir(ctx)); err != nil {
		return err
	}
	if d.uploads && !isDefined(d.folder) {
		if err := e.uploadPart(ctx, d.folder, e.workdir); err != nil {
			return err
		}
	}
	if e.ownTests, err = e.fetch(ctx, artifact{source: testsFolder}, nil); err != nil {
		return err
	}
	return e.awaitHealth(ctx, d.settings.Healthcheck)
}

func (e *environment) makeWorkdir(ctx context.Context) error {
	if entry, err := e.stat(ctx, e.workdir); err != nil || entry.Type != "" {
		return err
	}
	_, err := e.Files(root).MakeFolder(ctx, e.workdir)
	return err
}

// uploadPart uploads a folder of the task, if it exists.
func (e *environment) uploadPart(ctx context.Context, local, to string) error {
	if !exists(local) {
		return nil
	}
	if err := e.attempt.task.own(local); err != nil {
		return err
	}
	return e.upload(ctx, local, to)
}

func (e *environment) awaitHealth(ctx context.Context, check *healthcheck) error {
	const usualInterval, usualTimeout, usualRetries = 5, 30, 3
	if check == nil {
		return nil
	}
	command := inside.Command{
		Argv: shell(check.Command), Dir: e.workdir, User: e.user,
		Timeout: valueOr(check.Timeout, usualTimeout).Duration(),
	}
	for began, failures := time.Now(), 0; ; {
		pause := valueOr(check.StartInterval, usualInterval)
		if time.Since(began) >= check.StartPeriod.Duration() {
			pause, failures = valueOr(check.Interval, usualInterval), failures+1
		}
		ended, err := e.run(ctx, command, nil, nil)
		if err != nil || ended.ShellCode() == 0 {
			return err
		}
		if failures > 0 && failures >= valueOr(check.Retries, usualRetries) {
			return fail(EnvironmentFailed, "the health check still exits with %d: %s", ended.ShellCode(), ended.output)
		}
		if !fleet.Sleep(ctx, pause.Duration()) {
			return ctx.Err()
		}
	}
}

// service is the machine of a Compose service, with its default user and folder.
func (e *environment) service(name string) (_ machine, user, folder string, _ error) {
	if name == "" || name == compose.HarborMain {
		return e.machine, e.user, e.workdir, nil
	}
	at := slices.IndexFunc(e.services, func(s jobs.Service) bool { return s.Name == name })
	if at < 0 {
		return machine{}, "", "", fail(InvalidTask, "the task has no service %.64q", name)
	}
	reached := e.attempt.Backend.InsideService(service.Caller{}, e.session.ScopeKey(), name)
	return machine{reached}, e.services[at].User, e.services[at].Cwd, nil
}

// close is safe to repeat. A session that it cannot reach ends with its lease.
func (e *environment) close(ctx context.Context) {
	const patience = 30 * time.Second
	if e.stopRenewing != nil {
		e.stopRenewing()
		e.renewing.Wait()
	}
	e.ownTests.close()
	if e.session.Scope != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		_ = e.attempt.Backend.CloseSession(ctx, e.session.ScopeKey())
	}
	e.machine, e.session = machine{}, jobs.Job{}
}
