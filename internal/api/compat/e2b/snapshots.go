package e2b

import (
	"cmp"
	"net/http"
	"sync"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// snapshotLife is the longest that sandq allows, since E2B's have no end.
	snapshotLife limits.Seconds = 7 * 24 * 60 * 60
	// forkSnapshotLife leaves the forks time to wait for room.
	forkSnapshotLife limits.Seconds = 60 * 60
	maxForks                        = 100
)

func (h *Handler) addSnapshotRoutes() {
	h.control("POST /sandboxes/{sandbox}/snapshots", (*client).createSnapshot)
	h.control("POST /sandboxes/{sandbox}/fork", (*client).fork)
	h.control("GET /snapshots", (*client).listSnapshots)
}

// snapshotInfo's id is its name, if it was given one.
type snapshotInfo struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`

	position string
}

func infoOf(template fleet.Template) snapshotInfo {
	info := snapshotInfo{template.Name, []string{}, position(template.Created, template.Name)}
	if template.Name != template.Snapshot {
		info.Names = []string{template.Name}
	}
	return info
}

func (c *client) createSnapshot(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Name   string
		Memory bool
	}
	if err := c.decode(r, &request); err != nil {
		return err
	}
	ctx := r.Context()
	s, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	if request.Memory {
		return notOffered("memory snapshots", "a snapshot keeps files only")
	}
	if request.Name != "" {
		if err := c.checkNewName(ctx, request.Name); err != nil {
			return err
		}
	}
	snapshot, err := c.Service.CreateSnapshot(ctx, c.caller(), session.Key, snapshotLife)
	if err != nil {
		return err
	}
	template := fleet.Template{
		Name: cmp.Or(request.Name, snapshot.ID), Sandbox: snapshot.Sandbox,
		Snapshot: snapshot.ID, Source: s.id, Created: snapshot.Created, Expires: snapshot.Expires,
	}
	if err := c.save(ctx, template); err != nil {
		_ = c.deleteFiles(ctx, template) // or else they expire
		return err
	}
	return writeJSON(w, http.StatusCreated, infoOf(template))
}

func (c *client) listSnapshots(w http.ResponseWriter, r *http.Request) error {
	query, err := listQuery(r, "sandboxID", "name")
	if err != nil {
		return err
	}
	templates, err := c.Service.Templates(r.Context(), c.caller())
	if err != nil {
		return err
	}
	snapshots, err := c.Service.Snapshots(r.Context(), c.caller())
	if err != nil {
		return err
	}
	usable := map[string]bool{}
	for _, snapshot := range snapshots {
		usable[snapshot.ID] = c.grant.Permits(snapshot.Sandbox)
	}
	source, name := query.Get("sandboxID"), query.Get("name")
	var found []snapshotInfo
	for _, template := range templates {
		if usable[template.Snapshot] && (source == "" || source == template.Source) &&
			(name == "" || name == template.Name) {
			found = append(found, infoOf(template))
		}
	}
	return writePage(w, r, found, func(info snapshotInfo) string { return info.position })
}

type forked struct {
	Sandbox *created `json:"sandbox,omitempty"`
	Error   *refusal `json:"error,omitempty"`
}

// fork copies files, not processes or a cell's variables.
func (c *client) fork(w http.ResponseWriter, r *http.Request) error {
	request := struct {
		lifeRequest
		Count int
	}{Count: 1}
	if err := c.decode(r, &request); err != nil {
		return err
	}
	lifetime, err := request.lifetime()
	if err != nil {
		return err
	}
	if request.Count < 1 || request.Count > maxForks {
		return refuse(http.StatusBadRequest, "count: must be from 1 to %d", maxForks)
	}
	ctx := r.Context()
	_, session, err := c.sandboxInPath(r)
	if err != nil {
		return err
	}
	snapshot, err := c.Service.CreateSnapshot(ctx, c.caller(), session.Key, forkSnapshotLife)
	if err != nil {
		return err
	}
	template := fleet.Template{Sandbox: snapshot.Sandbox, Snapshot: snapshot.ID}
	parent, forks := session.Lease, make([]forked, request.Count)
	var starting sync.WaitGroup
	for i := range forks {
		starting.Go(func() {
			lease := jobs.Lease{
				LifetimeSeconds: lifetime, Labels: parent.Labels, Network: parent.Network,
				AutoPause: parent.AutoPause, AutoResume: parent.AutoResume,
			}
			if answer, err := c.start(ctx, template, lease); err != nil {
				forks[i].Error = c.refusalFor(ctx, err)
			} else {
				forks[i].Sandbox = &answer
			}
		})
	}
	starting.Wait()
	_ = c.deleteFiles(ctx, template) // or else they expire
	return writeJSON(w, http.StatusCreated, forks)
}
