package e2b

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/supervisor/wire"
)

var eventTypes = map[wire.Change]string{
	wire.Created: "EVENT_TYPE_CREATE", wire.Written: "EVENT_TYPE_WRITE", wire.Removed: "EVENT_TYPE_REMOVE",
	wire.Renamed: "EVENT_TYPE_RENAME", wire.AttributesChanged: "EVENT_TYPE_CHMOD",
}

// entrySuffix ends the id that a client gets for a watcher whose events have entries. The server keeps no state.
const entrySuffix = "+entries"

type watchRequest struct {
	Path, WatcherID         string
	Recursive, IncludeEntry bool
}

type fileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

// watchResponse has one member set.
type watchResponse struct {
	WatcherID  string       `json:"watcherId,omitempty"`
	Events     []*fileEvent `json:"events,omitempty"`
	Start      *empty       `json:"start,omitempty"`
	Filesystem *fileEvent   `json:"filesystem,omitempty"`
	KeepAlive  *empty       `json:"keepalive,omitempty"`
}

func (c *rpcCall) eventOf(ctx context.Context, change inside.Change, includeEntry bool) *fileEvent {
	event := &fileEvent{Name: change.Name, Type: eventTypes[change.Kind]}
	if includeEntry && change.Entry != nil {
		event.Entry = c.entryOf(ctx, *change.Entry)
	}
	return event
}

func (c *rpcCall) createWatcher(ctx context.Context, request *watchRequest) (*watchResponse, error) {
	watcher, err := c.files().Watch(ctx, cmp.Or(request.Path, "."), request.Recursive, 0)
	if request.IncludeEntry {
		watcher.ID += entrySuffix
	}
	return &watchResponse{WatcherID: watcher.ID}, err
}

func (c *rpcCall) watcherEvents(ctx context.Context, request *watchRequest) (*watchResponse, error) {
	id, includeEntry := strings.CutSuffix(request.WatcherID, entrySuffix)
	watcher, err := c.inside().Watcher(id)
	if err != nil {
		return nil, err
	}
	changes, err := watcher.Changes(ctx, false)
	response := &watchResponse{}
	for _, change := range changes {
		response.Events = append(response.Events, c.eventOf(ctx, change, includeEntry))
	}
	return response, err
}

func (c *rpcCall) removeWatcher(ctx context.Context, request *watchRequest) (*empty, error) {
	watcher, err := c.inside().Watcher(strings.TrimSuffix(request.WatcherID, entrySuffix))
	if err != nil {
		return nil, err
	}
	return &empty{}, watcher.Close(ctx)
}

// watchFolder streams events until the caller hangs up.
func (c *rpcCall) watchFolder(ctx context.Context, request *watchRequest, send func(*watchResponse) error) error {
	watcher, err := c.files().Watch(ctx, cmp.Or(request.Path, "."), request.Recursive, timeLeft(ctx))
	if err != nil {
		return err
	}
	defer func() {
		if errors.Is(err, fleet.ErrPaused) { // closing it could resume the sandbox
			return
		}
		closing, stop := context.WithTimeout(context.WithoutCancel(ctx), c.Patience)
		defer stop()
		_ = watcher.Close(closing) // at worst, it ends with the sandbox
	}()
	for err = send(&watchResponse{Start: &empty{}}); err == nil; {
		var changes []inside.Change
		if changes, err = watcher.Changes(ctx, true); err == nil && len(changes) == 0 {
			err = send(&watchResponse{KeepAlive: &empty{}})
		}
		for _, change := range changes {
			if err := send(&watchResponse{Filesystem: c.eventOf(ctx, change, request.IncludeEntry)}); err != nil {
				return err
			}
		}
	}
	return err
}
