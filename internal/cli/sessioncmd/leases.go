package sessioncmd

import (
	"cmp"
	"context"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

type createSession struct {
	Name       string            `arg:"" name:"session" help:"The name that its jobs give as --session."`
	Agent      string            `default:"default" placeholder:"NAME" help:"The session's agent."`
	User       string            `default:"default" placeholder:"NAME" help:"The session's user."`
	Sandbox    string            `short:"s" placeholder:"NAME" help:"The sandbox to create it in."`
	JobImage   string            `placeholder:"IMAGE" help:"One of the sandbox's allowed_images."`
	Snapshot   string            `placeholder:"ID" help:"Start with the files of this snapshot."`
	Lifetime   limits.Seconds    `placeholder:"SECONDS" help:"When it is removed unless extended; by default, the sandbox's idle_seconds."`
	Env        []string          `short:"e" sep:"none" placeholder:"NAME[=VALUE]" help:"Set a variable for all that runs in it; with no value, pass on your own."`
	Label      map[string]string `mapsep:"none" placeholder:"NAME=VALUE" help:"A label by which to list it."`
	Timeout    limits.Seconds    `placeholder:"SECONDS" help:"How long to wait for room and for its container."`
	CPU        float64           `group:"Limits" placeholder:"CORES" help:"Processor time."`
	Memory     limits.Bytes      `group:"Limits" placeholder:"SIZE" help:"Memory, such as 512MiB."`
	PIDs       int64             `group:"Limits" placeholder:"N" name:"pids" help:"Processes and threads."`
	Disk       limits.Bytes      `group:"Limits" placeholder:"SIZE" help:"What a machine may write."`
	AutoPause  string            `enum:",memory,files" default:"" placeholder:"memory|files" help:"When its lifetime ends, pause it for a day, and keep this."`
	AutoResume bool              `help:"While it is paused, let any job or request resume it."`
	Network    networkFlags      `embed:""`
	JSON       bool              `help:"Print the session as JSON."`
}

func (c *createSession) Run(ctx context.Context, app *cli.App) error {
	request := service.SessionRequest{
		Session: jobs.Job{
			Sandbox: c.Sandbox, Identity: jobs.Identity{Agent: c.Agent, User: c.User, Session: c.Name},
			Image:  c.JobImage,
			Budget: limits.Budget{CPU: c.CPU, Memory: c.Memory, PIDs: c.PIDs, Disk: c.Disk}, TimeoutSeconds: c.Timeout,
		},
		Lease: jobs.Lease{
			LifetimeSeconds: c.Lifetime, Environment: cli.Environment(c.Env), Labels: c.Label, Snapshot: c.Snapshot,
			Network: c.Network.rules(), AutoResume: c.AutoResume,
		},
	}
	if c.AutoPause != "" {
		request.Lease.AutoPause = &jobs.Pause{Memory: new(c.AutoPause == "memory")}
	}
	return withQueue(ctx, app, func(queue *service.Queue) error {
		if slots, err := queue.Slots(ctx, c.Sandbox); err == nil && slots == 0 {
			app.Noticef("%s", admit.NoWorker(cmp.Or(c.Sandbox, jobs.DefaultSandbox)))
		}
		session, created, err := queue.CreateSession(ctx, service.Caller{}, request)
		switch {
		case err != nil:
			return err
		case !created:
			app.Noticef("the session existed, so its lease was renewed")
		}
		if c.JSON {
			return app.PrintJSON(session)
		}
		_, err = fmt.Fprintln(app.Stdout, session.Key)
		return err
	})
}

type getSession struct {
	Session target `embed:""`
}

func (c *getSession) Run(ctx context.Context, app *cli.App) error {
	return c.Session.withRecord(ctx, app, func(_ *service.Queue, session fleet.Session) error {
		return app.PrintJSON(session)
	})
}

type extendSession struct {
	Session  target         `embed:""`
	Lifetime limits.Seconds `required:"" placeholder:"SECONDS" help:"How long from now its lease ends."`
}

func (c *extendSession) Run(ctx context.Context, app *cli.App) error {
	return c.Session.withRecord(ctx, app, func(queue *service.Queue, session fleet.Session) error {
		session, err := queue.ExtendSession(ctx, service.Caller{Tenant: session.Tenant}, session.Key, c.Lifetime)
		if err == nil {
			app.Noticef("the lease of %s ends %s", short(session), leaseEnd(session.Lease))
		}
		return err
	})
}

type pauseSession struct {
	Session  target         `embed:""`
	Memory   bool           `default:"true" negatable:"" help:"Keep its processes, frozen. Without, only its files are kept."`
	Lifetime limits.Seconds `placeholder:"SECONDS" help:"When it is removed unless resumed; by default, in a day."`
}

func (c *pauseSession) Run(ctx context.Context, app *cli.App) error {
	return c.Session.withRecord(ctx, app, func(queue *service.Queue, session fleet.Session) error {
		pause := jobs.Pause{Memory: &c.Memory, LifetimeSeconds: c.Lifetime}
		session, err := queue.PauseSession(ctx, service.Caller{Tenant: session.Tenant}, session.Key, pause)
		if err == nil {
			app.Noticef("paused %s; it ends %s", short(session), leaseEnd(session.Lease))
		}
		return err
	})
}

type resumeSession struct {
	Session  target         `embed:""`
	Lifetime limits.Seconds `placeholder:"SECONDS" help:"How long from now its lease ends; by default, as long as before."`
}

func (c *resumeSession) Run(ctx context.Context, app *cli.App) error {
	return c.Session.withRecord(ctx, app, func(queue *service.Queue, session fleet.Session) error {
		session, err := queue.ResumeSession(ctx, service.Caller{Tenant: session.Tenant}, session.Key, c.Lifetime)
		if err == nil {
			app.Noticef("%s is running", short(session))
		}
		return err
	})
}

type snapshotSession struct {
	Session  target         `embed:""`
	Lifetime limits.Seconds `placeholder:"SECONDS" help:"How long the snapshot is kept; by default, a day."`
	JSON     bool           `help:"Print the snapshot as JSON."`
}

func (c *snapshotSession) Run(ctx context.Context, app *cli.App) error {
	return c.Session.withRecord(ctx, app, func(queue *service.Queue, session fleet.Session) error {
		snapshot, err := queue.CreateSnapshot(ctx, service.Caller{Tenant: session.Tenant}, session.Key, c.Lifetime)
		switch {
		case err != nil:
			return err
		case c.JSON:
			return app.PrintJSON(snapshot)
		}
		return app.PrintID(snapshot.ID, false)
	})
}

func leaseEnd(lease *fleet.Lease) string {
	switch {
	case lease == nil:
		return ""
	case lease.Expires.IsZero():
		return "when idle"
	}
	return humanize.Time(lease.Expires)
}
