// Package sessioncmd has the commands about sessions: sessions, snapshots, shell, processes, files,
// port-forward and docker.
package sessioncmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/api/compat/e2b"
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
	Close    closeSessions   `cmd:"" help:"Close sessions, by name or by label, once their running jobs have ended."`
}

// selection picks sessions. With no flags it picks all.
type selection struct {
	Label  []string `sep:"none" placeholder:"NAME[=VALUE]" help:"Only sessions with this label, or E2B sandboxes with this metadata."`
	Tenant *string  `placeholder:"NAME" help:"Only this tenant's sessions; an empty name is the callers with none."`
}

func (c *selection) read(st *store.Store, ctx context.Context) ([]fleet.Session, error) {
	all, err := st.Sessions(ctx)
	return slices.DeleteFunc(all, func(s fleet.Session) bool {
		return !service.HasLabels(&s, c.Label) || c.Tenant != nil && s.Tenant != *c.Tenant
	}), err
}

type listSessions struct {
	Flags    cli.ListFlags `embed:""`
	Selected selection     `embed:""`
}

func (c *listSessions) Run(ctx context.Context, app *cli.App) error {
	const header = "KEY\tSESSION\tINVOCATION\tAGENT\tUSER\tTENANT\tSANDBOX\tWORKER\tJOBS\tLAST USED\tSTATE\tLEASE ENDS\tLABELS"
	return cli.PrintList(ctx, app, c.Flags, "sessions", c.Selected.read, header, func(s fleet.Session) []any {
		return []any{
			short(s), s.Identity.Session, s.Identity.Invocation, s.Identity.Agent, s.Identity.User,
			s.Tenant, s.Sandbox, s.Worker, s.Jobs, humanize.Time(s.LastUsed), s.State, leaseEnd(s.Lease), labels(s.Lease),
		}
	})
}

// labels leaves out those in which an E2B sandbox keeps its settings, so that its metadata remains.
func labels(lease *fleet.Lease) string {
	if lease == nil {
		return ""
	}
	const longestValue = 60
	var shown []string
	for _, name := range slices.Sorted(maps.Keys(lease.Labels)) {
		if e2b.IsOwnLabel(name) {
			continue
		}
		label := fmt.Sprintf("%s=%.*s", name, longestValue, lease.Labels[name])
		if len(label) <= len(name)+len(lease.Labels[name]) {
			label += "…"
		}
		shown = append(shown, label)
	}
	return strings.Join(shown, ",")
}

// closingAtOnce bounds the closes under way, each of which may wait for a running job.
const closingAtOnce = 16

type closeSessions struct {
	Names    []string  `arg:"" optional:"" name:"session" help:"A key from the list, or a session's name if only one has it."`
	Selected selection `embed:""`
}

// Validate is called by kong.
func (c *closeSessions) Validate() error {
	if len(c.Names) == 0 && len(c.Selected.Label) == 0 {
		return errors.New("name the sessions to close, or select them with --label")
	}
	return nil
}

func (c *closeSessions) Run(ctx context.Context, app *cli.App) error {
	return withQueue(ctx, app, func(queue *service.Queue) error {
		sessions, err := c.Selected.read(queue.Store, ctx)
		if err != nil {
			return err
		}
		var failures []error
		if len(c.Names) > 0 {
			sessions, failures = findSessions(sessions, c.Names)
		} else if len(sessions) == 0 {
			app.Noticef("no session has those labels")
		}
		var mu sync.Mutex
		var closing errgroup.Group
		closing.SetLimit(closingAtOnce)
		for _, session := range sessions {
			closing.Go(func() error {
				err := queue.CloseScope(ctx, session.Key)
				mu.Lock()
				defer mu.Unlock()
				if err != nil {
					failures = append(failures, fmt.Errorf("%s: %w", short(session), err))
				} else {
					app.Noticef("closed %s", short(session))
				}
				return nil
			})
		}
		return errors.Join(closing.Wait(), errors.Join(failures...))
	})
}

func findSessions(sessions []fleet.Session, names []string) (found []fleet.Session, failures []error) {
	for _, name := range names {
		if session, err := findSession(sessions, name); err != nil {
			failures = append(failures, err)
		} else {
			found = append(found, session)
		}
	}
	return found, failures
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
