package task

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/supervisor/wire"
)

// Processes that the agent leaves cannot just be killed, since the task may be to run a server. So the tests and the
// reward files are kept in a folder of their own, and their usual paths are links through /proc/PID/cwd of the shell
// that runs the tests. The kernel lets a process follow such a link only if it has that shell's user and group, and
// all its capabilities. The tests inherit those. The agent lacks a capability if it is root, and otherwise the group.

// guardGroup is the tests' group where the agent is not root.
const guardGroup = 65532

func isRoot(user string) bool {
	name, _, _ := strings.Cut(user, ":")
	return name == root || name == "root"
}

// confined is how the agent's program must be started.
func confined(argv []string, user string) []string {
	if !isRoot(user) {
		return argv
	}
	return append([]string{supervisor.Program, wire.ConfineTool}, argv...)
}

// runBesideAgent is for the machine in which the agent worked.
func (v *verification) runBesideAgent(ctx context.Context) (Rewards, error) {
	if running, err := v.signalAll(ctx, "0"); err != nil {
		return nil, err
	} else if !running {
		return v.runOpenly(ctx)
	}
	first, intact, err := v.runGuarded(ctx)
	if intact || ctx.Err() != nil {
		return first, err
	}
	// A process of the agent's has replaced a link, unless the tests do that themselves. Without it, they show which.
	if _, err := v.signalAll(ctx, "KILL"); err != nil {
		return nil, err
	}
	second, intact, err := v.runGuarded(ctx)
	if intact || err != nil || maps.Equal(first, second) {
		return second, err
	}
	return nil, fail(Tampered, "the tests replace their reward file, so nothing shows who wrote it, "+
		"and they give another reward without the agent's processes")
}

// runGuarded reports whether the links lasted. If not, its rewards are anybody's word.
func (v *verification) runGuarded(ctx context.Context) (_ Rewards, intact bool, _ error) {
	outer, inner := "/."+rand.Text(), rand.Text()
	hidden := path.Join(outer, inner)
	defer func() { _ = v.remove(ctx, outer) }()
	// Their names are no secret, since any user can read a program's arguments.
	user, gate := v.verifierUser(), folderEntry(outer[1:], 0o711)
	if !isRoot(v.attempt.agentUser(v.environment, v.step)) {
		name, _, _ := strings.Cut(user, ":")
		user = fmt.Sprintf("%s:%d", name, guardGroup)
		gate.Mode, gate.Gid = 0o710, guardGroup
	}
	err := v.place(ctx, "/", gate, folderEntry(hidden[1:], 0o777))
	if err = cmp.Or(err, v.uploadTests(ctx, hidden)); err != nil {
		return nil, true, err
	}
	holder, err := v.startTests(ctx, user, hidden)
	if err != nil {
		return nil, true, err
	}
	links := map[string]string{}
	for _, name := range []string{testsFolder, verifierFolder + "/" + rewardText, verifierFolder + "/" + rewardJSON} {
		links[name] = fmt.Sprintf("/proc/%d/cwd/%s", holder.PID, path.Base(name))
	}
	if err := v.link(ctx, outer, links); err != nil {
		return nil, !isRace(err), errors.Join(err, v.Kill(ctx, holder.ID))
	}
	if err := v.finishTests(ctx, holder.ID); err != nil {
		return nil, true, err
	}
	if intact, err = v.linksHold(ctx, links); err != nil {
		return nil, true, err
	}
	if !intact {
		return v.readReplaced(ctx, hidden, links)
	}
	rewards, err := v.readRewards(ctx, hidden)
	return rewards, true, err
}

// isRace reports whether a file changed under a call.
func isRace(err error) bool {
	if _, unshared := errors.AsType[*failure](err); unshared { // the verifier's folder went as it was being made
		return true
	}
	kinds := []error{fs.ErrExist, fs.ErrNotExist, inside.ErrNotEmpty, inside.ErrIsFolder, inside.ErrNotFolder}
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// link renames each into place, since a process may be creating that file over and over.
func (v *verification) link(ctx context.Context, staging string, links map[string]string) error {
	var entries []tar.Header
	for name, target := range links {
		entries = append(entries, tar.Header{Typeflag: tar.TypeSymlink, Name: path.Base(name), Linkname: target})
	}
	if err := cmp.Or(v.place(ctx, staging, entries...), v.reset(ctx)); err != nil {
		return err
	}
	for name := range links {
		if _, err := v.Files(root).Move(ctx, path.Join(staging, path.Base(name)), name); err != nil {
			return err
		}
	}
	return nil
}

func (v *verification) linksHold(ctx context.Context, links map[string]string) (bool, error) {
	for name, target := range links {
		if entry, err := v.stat(ctx, name); err != nil || entry.Target != target {
			return false, err
		}
	}
	return true, nil
}

// readReplaced reads the rewards as the tests would have left them without the links.
func (v *verification) readReplaced(
	ctx context.Context, hidden string, links map[string]string,
) (Rewards, bool, error) {
	for _, name := range []string{rewardText, rewardJSON} {
		usual := path.Join(verifierFolder, name)
		if entry, _ := v.stat(ctx, usual); entry.Target == links[usual] {
			_ = v.remove(ctx, usual)
			_, _ = v.Files(root).Move(ctx, path.Join(hidden, name), usual) // if there is one
		}
	}
	rewards, err := v.readRewards(ctx, verifierFolder)
	return rewards, false, err
}
