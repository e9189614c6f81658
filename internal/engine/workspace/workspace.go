// Package workspace is the worker's side of the host folder that jobs see at /workspace.
package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/internal/text"
)

const tenantsFolder = ".tenants"

// Folder is an opened [engine.Workspace].
type Folder struct {
	engine.Workspace
	// Root is the only way in: jobs can plant symlinks, and it follows none out of the folder.
	Root *os.Root
	// User runs the jobs, so that the host's user owns what they create.
	User engine.Account
	// owner is that user as the worker sees it. The two differ on a rootless engine.
	owner engine.Account
	// inFleet means that jobs with a tenant and jobs with none may both come.
	inFleet bool
	logger  *slog.Logger
}

// Open opens the spec's workspace. If the worker's user is uid 0 in a container, no other uid can write
// its files, so Open makes 0 the spec's user.
func Open(spec *engine.Spec, workerIsContainersRoot bool, host *engine.Host) (_ *Folder, err error) {
	w := &Folder{Workspace: *spec.Workspace, inFleet: host.Deployment != "", logger: host.Logger}
	w.Path, err = filepath.Abs(w.Path)
	if err != nil {
		return nil, err
	}
	if !w.ReadOnly { // a missing read-only folder is probably a typo
		if err := os.MkdirAll(w.Path, 0o755); err != nil {
			return nil, err
		}
	}
	w.Root, err = os.OpenRoot(w.Path)
	if err != nil {
		return nil, err
	}
	var set bool
	w.User, set = engine.ParseAccount(spec.User)
	if set {
		w.owner = w.User
		return w, nil
	}
	w.owner = engine.Account{UID: uint64(os.Geteuid()), GID: uint64(os.Getegid())}
	if info, err := w.Root.Stat("."); err == nil && w.owner.UID == 0 {
		w.owner = ownerOf(info)
	}
	if !workerIsContainersRoot {
		w.owner = w.owner.WithoutRoot()
		w.User = w.owner
	} else if !spec.Machine {
		w.logger.Warn("the engine is rootless, so to use the workspace jobs run as their container's root, " +
			"with no capabilities; batch scope reuses no container")
		spec.User = w.User.String()
	}
	return w, nil
}

func ownerOf(info fs.FileInfo) engine.Account {
	stat := info.Sys().(*syscall.Stat_t)
	return engine.Account{UID: uint64(stat.Uid), GID: uint64(stat.Gid)}
}

// JobsUser is User, or [engine.Nobody] if there is no workspace.
func (w *Folder) JobsUser() engine.Account {
	if w == nil {
		return engine.Nobody
	}
	return w.User
}

// Subfolder is what a request mounts, relative to the workspace. own means that no later scope will use it.
func (w *Folder) Subfolder(r engine.Request, scopeID string) (folder string, own bool) {
	folder = "."
	if r.Tenant != "" {
		folder = path.Join(tenantsFolder, fmt.Sprintf("%.32s-%s", engine.Readable(r.Tenant), text.Digest(r.Tenant)))
	}
	switch {
	case !w.PerScope:
		return folder, false
	case r.ScopeKey == "":
		return path.Join(folder, "execution-"+scopeID), true
	case engine.UnsafeInName.MatchString(r.ScopeKey):
		return path.Join(folder, text.Digest(r.ScopeKey)), false
	}
	return path.Join(folder, r.ScopeKey), false
}

// Variable tells jobs which subfolder they have.
func (*Folder) Variable(folder string) string { return "SANDQ_WORKSPACE_FOLDER=" + folder }

// Provide makes the subfolder if need be. It adds to a container's scratch whatever must be hidden in it.
func (w *Folder) Provide(folder string, scratch map[string]string) error {
	if err := w.Root.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	// A container that starts before the first tenant has come must not see that one's files later.
	if folder == "." && w.inFleet && !w.ReadOnly {
		if err := w.Root.MkdirAll(tenantsFolder, 0o755); err != nil {
			return err
		}
	}
	if info, err := w.Root.Lstat(tenantsFolder); folder == "." && err == nil && info.IsDir() {
		scratch[path.Join(supervisor.Workspace, tenantsFolder)] = "ro,size=4096"
	}
	return w.grantAccess(folder)
}

// grantAccess checks that the folder's path has no symlink, and gives a root-owned folder to the
// jobs' user if they could not otherwise use it.
func (w *Folder) grantAccess(folder string) error {
	for parent := folder; parent != "."; parent = path.Dir(parent) {
		if info, err := w.Root.Lstat(parent); err != nil || !info.IsDir() {
			return fmt.Errorf("%s is not a real folder", parent)
		}
	}
	info, err := w.Root.Stat(folder)
	if err != nil || os.Geteuid() != 0 || ownerOf(info).UID != 0 || w.owner.UID == 0 {
		return err
	}
	switch others := info.Mode() & 0o007; {
	case others == 0o007 || (w.ReadOnly && others == 0o005):
		return nil
	case folder == "." && w.ReadOnly:
		return errors.New("only root can read the folder, and jobs never run as root: chown it, or chmod o+rX")
	case folder == ".":
		w.logger.Warn("the workspace belonged to root; giving the folder, but not its contents, to the jobs' user",
			"path", w.Path, "user", w.owner.String())
	}
	return w.Root.Lchown(folder, int(w.owner.UID), int(w.owner.GID))
}

// Advice says how to let jobs use a folder that they cannot.
func (w *Folder) Advice(rootless bool) string {
	switch {
	case rootless && w.User.UID == 0:
		return "give the folder to the user who runs the rootless engine"
	case rootless:
		return "a rootless engine maps that id to one from /etc/subuid, so remove the sandbox's user setting, " +
			"or open the folder to all users"
	}
	return "give the folder to that id, or set the sandbox's user to the folder's owner"
}

// Try checks that jobs can enter a mounted subfolder and, unless it is read-only, that the worker sees
// what they write. tool runs one of the supervisor's tools in the container.
func (w *Folder) Try(folder, advice string, tool func(args ...string) error) error {
	token := ".sandq-" + rand.Text()
	verb, check := "write", []string{"extend", path.Join(supervisor.Workspace, token)}
	if w.ReadOnly {
		verb, check = "read", []string{"find", supervisor.Workspace + "/."}
	}
	if err := tool(check...); err != nil {
		return fmt.Errorf("jobs, which run as %s, cannot %s %s; %s: %w", w.User, verb, w.Path, advice, err)
	}
	if !w.ReadOnly && errors.Is(w.Root.Remove(path.Join(folder, token)), fs.ErrNotExist) {
		return fmt.Errorf("the engine's %s is not the worker's; the path must mean the same folder to both", w.Path)
	}
	return nil
}
