package docker

import (
	"context"
	"crypto/rand"
	"fmt"
	"path"
	"path/filepath"

	"github.com/docker/docker/api/types/mount"

	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/internal/supervisor"
)

// mountWorkspace adds the request's subfolder to the blueprint, and returns it, or "" if there is no workspace.
func (t *topology) mountWorkspace(b *blueprint, r engine.Request) (string, error) {
	w := t.workspace
	if w == nil {
		return "", nil
	}
	folder, own := w.Subfolder(r, t.id)
	if own {
		t.ownFolder = folder
	}
	b.host.Mounts = append(b.host.Mounts, mount.Mount{
		Type: mount.TypeBind, Source: filepath.Join(w.Path, folder), Target: supervisor.Workspace, ReadOnly: w.ReadOnly,
		// Mounts below a read-only bind would stay writable.
		BindOptions: &mount.BindOptions{NonRecursive: w.ReadOnly},
	})
	b.config.Env = append(b.config.Env, w.Variable(folder))
	return folder, engine.Within("workspace", w.Provide(folder, b.host.Tmpfs))
}

// confirmWorkspace checks, with a token file, that the engine mounted the intended folder. Between
// our check and the mount, a job with the parent mounted could have replaced it with a symlink to
// anywhere on the host.
func (t *topology) confirmWorkspace(ctx context.Context, id, folder string) error {
	token := ".sandq-" + rand.Text()
	if err := t.workspace.Root.WriteFile(path.Join(folder, token), nil, 0o600); err != nil {
		return err
	}
	defer func() { _ = t.workspace.Root.Remove(path.Join(folder, token)) }()
	check := tool(id, "find", path.Join(supervisor.Workspace, token))
	if _, err := t.engine.Execute(ctx, check, 0); err != nil {
		return fmt.Errorf("the engine did not mount the worker's %s; the path must be the same for both: %w",
			folder, err)
	}
	return nil
}
