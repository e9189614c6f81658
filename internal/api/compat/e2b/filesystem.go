package e2b

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/inside"
)

// maxLinks bounds how far a chain of links is followed.
const maxLinks = 8

func (h *Handler) addFileRoutes() {
	const prefix = "/filesystem.Filesystem/"
	unary(h, prefix+"Stat", (*rpcCall).stat)
	unary(h, prefix+"ListDir", (*rpcCall).listFolder)
	unary(h, prefix+"MakeDir", (*rpcCall).makeFolder)
	unary(h, prefix+"Move", (*rpcCall).move)
	unary(h, prefix+"Remove", (*rpcCall).remove)
	streaming(h, prefix+"WatchDir", (*rpcCall).watchFolder)
	unary(h, prefix+"CreateWatcher", (*rpcCall).createWatcher)
	unary(h, prefix+"GetWatcherEvents", (*rpcCall).watcherEvents)
	unary(h, prefix+"RemoveWatcher", (*rpcCall).removeWatcher)
	h.handle("GET /files", h.download)
	h.handle("POST /files", h.upload)
}

type fileRequest struct {
	Path, Source, Destination string
	Depth                     int
}

type entry struct {
	Name string `json:"name"`
	// Type is that of a link's target.
	Type         string            `json:"type"`
	Path         string            `json:"path"`
	Size         int64             `json:"size,string"`
	Mode         uint32            `json:"mode"`
	Permissions  string            `json:"permissions"`
	Owner        string            `json:"owner"`
	Group        string            `json:"group"`
	ModifiedTime time.Time         `json:"modifiedTime"`
	Target       string            `json:"symlinkTarget,omitempty"`
	Metadata     map[string]string `json:"metadata,omitempty"`
}

type fileResponse struct {
	Entry   *entry   `json:"entry,omitempty"`
	Entries []*entry `json:"entries,omitempty"`
}

func (c *rpcCall) files() inside.Files { return c.inside().Files(c.user) }

func (c *rpcCall) entryOf(ctx context.Context, found inside.Entry) *entry {
	mode := fs.FileMode(found.Mode).Perm()
	described := &entry{
		Name: found.Name, Type: "FILE_TYPE_FILE", Path: found.Path, Size: found.Size, Mode: uint32(mode),
		Permissions: (mode | map[string]fs.FileMode{"folder": fs.ModeDir, "link": fs.ModeSymlink}[found.Type]).String(),
		Owner:       found.Owner, Group: found.Group, ModifiedTime: found.Modified.UTC(), Metadata: found.Metadata,
	}
	for links := 0; found.Type == "link" && links < maxLinks; links++ {
		described.Target = found.Target
		if !path.IsAbs(found.Target) {
			described.Target = path.Join(path.Dir(found.Path), found.Target)
		}
		found, _ = c.files().Stat(ctx, described.Target) // a broken link is listed as a file
	}
	if found.Type == "folder" {
		described.Type = "FILE_TYPE_DIRECTORY"
	}
	return described
}

func (c *rpcCall) respond(ctx context.Context, found inside.Entry, err error) (*fileResponse, error) {
	if err != nil {
		return nil, err
	}
	return &fileResponse{Entry: c.entryOf(ctx, found)}, nil
}

func (c *rpcCall) stat(ctx context.Context, request *fileRequest) (*fileResponse, error) {
	found, err := c.files().Stat(ctx, cmp.Or(request.Path, "."))
	return c.respond(ctx, found, err)
}

// makeFolder needs no permission, as at E2B. The OpenAI Agents SDK makes /workspace as the default user.
func (c *rpcCall) makeFolder(ctx context.Context, request *fileRequest) (*fileResponse, error) {
	made, err := c.files().MakeFolderAnywhere(ctx, request.Path)
	return c.respond(ctx, made, err)
}

// move makes the destination's parents, as E2B does.
func (c *rpcCall) move(ctx context.Context, request *fileRequest) (*fileResponse, error) {
	if _, err := c.files().Stat(ctx, request.Source); err != nil {
		return nil, err
	}
	parent := path.Dir(path.Clean(request.Destination))
	if _, err := c.files().MakeFolder(ctx, parent); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	moved, err := c.files().Move(ctx, request.Source, request.Destination)
	return c.respond(ctx, moved, err)
}

func (c *rpcCall) remove(ctx context.Context, request *fileRequest) (*empty, error) {
	if err := c.files().Remove(ctx, request.Path, true); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &empty{}, nil
}

// listFolder puts a folder's content right after it.
func (c *rpcCall) listFolder(ctx context.Context, request *fileRequest) (*fileResponse, error) {
	found, err := c.files().List(ctx, cmp.Or(request.Path, "."), cmp.Or(request.Depth, 1))
	slices.SortFunc(found, func(a, b inside.Entry) int {
		return slices.Compare(strings.Split(a.Path, "/"), strings.Split(b.Path, "/"))
	})
	response := &fileResponse{}
	for _, one := range found {
		response.Entries = append(response.Entries, c.entryOf(ctx, one))
	}
	return response, cmp.Or(err, ctx.Err())
}
