package sessioncmd

import (
	"context"

	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
)

// networkFlags give a session rules of its own.
type networkFlags struct {
	Policy jobs.NetworkPolicy `name:"network" placeholder:"POLICY" help:"What it may reach: none, allowlist or unrestricted; never more than its sandbox."`
	Allow  []string           `placeholder:"HOST[:PORT]" help:"A host for its allowlist; implies --network allowlist."`
}

// rules returns nil if no flag is set.
func (f *networkFlags) rules() *jobs.Network {
	switch {
	case f.Policy != "":
		return &jobs.Network{Policy: f.Policy, AllowedHosts: f.Allow}
	case len(f.Allow) > 0:
		return &jobs.Network{Policy: jobs.NetworkAllowlist, AllowedHosts: f.Allow}
	}
	return nil
}

type sessionNetwork struct {
	Session target       `embed:""`
	Flags   networkFlags `embed:""`
}

func (c *sessionNetwork) Run(ctx context.Context, app *cli.App) error {
	return c.Session.withRecord(ctx, app, func(queue *service.Queue, session fleet.Session) (err error) {
		var inForce jobs.Network
		caller := service.Caller{Tenant: session.Tenant}
		if rules := c.Flags.rules(); rules != nil {
			inForce, err = queue.SetNetwork(ctx, caller, session.Key, rules)
		} else {
			inForce, err = queue.Network(ctx, caller, session.Key)
		}
		if err != nil {
			return err
		}
		return app.PrintJSON(inForce)
	})
}
