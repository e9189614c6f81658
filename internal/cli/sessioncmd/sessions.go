// Package sessioncmd has the commands about sessions: sessions, snapshots, shell, processes, files,
// port-forward and docker.
package sessioncmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/service"
)

// shortKey is how many characters of a key a table shows, and the shortest prefix that is accepted for one.
const shortKey = 12

// Sessions is the grammar of "sandq sessions".
type Sessions struct {
	List     listSessions    `cmd:"" default:"withargs" help:"List the sessions and invocations that workers hold."`
	Create   createSession   `cmd:"" help:"Create a leased session, which is never evicted, and print its key."`
	Get      getSession      `cmd:"" help:"Print a session as JSON."`
	Extend   extendSession   `cmd:"" help:"Set when a session's lease ends."`
	Pause    pauseSession    `cmd:"" help:"Freeze a session's processes, or keep only its files and free its room."`
	Resume   resumeSession   `cmd:"" help:"Resume a paused session."`
	Network  sessionNetwork  `cmd:"" help:"Print the rules of a session's network as JSON, after changing them if asked to."`
	Snapshot snapshotSession `cmd:"" help:"Save the files of a machine's session, and print the snapshot's id."`
	Close    closeSessions   `cmd:"" help:"Remove a session's container, once its running job has ended."`
}

type listSessions struct {
	Flags cli.ListFlags `embed:""`
	Label []string      `sep:"none" placeholder:"NAME[=VALUE]" help:"Only sessions with this label."`
}

func (c *listSessions) Run(ctx context.Context, app *cli.App) error {
	const header = "KEY\tSESSION\tINVOCATION\tAGENT\tUSER\tTENANT\tSANDBOX\tWORKER\tJOBS\tLAST USED\tSTATE\tLEASE ENDS"
	read := func(st *store.Store, ctx context.Context) ([]fleet.Session, error) {
		all, err := st.Sessions(ctx)
		return slices.DeleteFunc(all, func(s fleet.Session) bool { return !service.HasLabels(&s, c.Label) }), err
	}
	return cli.PrintList(ctx, app, c.Flags, "sessions", read, header, func(s fleet.Session) []any {
		return []any{
			short(s), s.Identity.Session, s.Identity.Invocation, s.Identity.Agent, s.Identity.User,
			s.Tenant, s.Sandbox, s.Worker, s.Jobs, humanize.Time(s.LastUsed), s.State, leaseEnd(s.Lease),
		}
	})
}

type closeSessions struct {
	Names []string `arg:"" name:"session" help:"A key from the list, or a session's name if only one has it."`
}

func (c *closeSessions) Run(ctx context.Context, app *cli.App) error {
	return withQueue(ctx, app, func(queue *service.Queue) error {
		sessions, err := queue.Store.Sessions(ctx)
		if err != nil {
			return err
		}
		var failures []error
		for _, name := range c.Names {
			session, err := findSession(sessions, name)
			if err == nil {
				err = queue.CloseScope(ctx, session.Key)
			}
			if err == nil {
				app.Noticef("closed %s", short(session))
			}
			failures = append(failures, err)
		}
		return errors.Join(failures...)
	})
}

// errNoSuchSession is for a name that matches none.
var errNoSuchSession = errors.New("no worker holds a session")

// findSession takes what a user typed. It prefers keys, since callers choose the names.
func findSession(sessions []fleet.Session, name string) (fleet.Session, error) {
	matches := slices.DeleteFunc(slices.Clone(sessions), func(s fleet.Session) bool {
		return len(name) < shortKey || !strings.HasPrefix(s.Key, name)
	})
	if len(matches) == 0 {
		matches = slices.DeleteFunc(slices.Clone(sessions), func(s fleet.Session) bool {
			return s.Identity.Session != name
		})
	}
	switch len(matches) {
	case 0:
		return fleet.Session{}, fmt.Errorf("%w %q; `sandq sessions` lists them", errNoSuchSession, name)
	case 1:
		return matches[0], nil
	default:
		return fleet.Session{}, fmt.Errorf("%q could be any of %d sessions; give a key from `sandq sessions`", name, len(matches))
	}
}

func short(session fleet.Session) string { return fmt.Sprintf("%.*s", shortKey, session.Key) }
