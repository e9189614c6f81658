package store

import (
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
)

// ErrNotMember means that the worker was declared dead, or that Redis has forgotten it.
var ErrNotMember = fmt.Errorf("the worker must join the fleet again: %w", fleet.ErrLost)

// Ruling is Redis's answer to the report of one session.
type Ruling struct {
	// Ended means that the epoch was closed or replaced while the worker was out of touch, and
	// Taken that another worker has its container.
	Ended, Taken bool
	// Extended, if set, is a new end of the lease, which the worker must apply and then report.
	Extended time.Time
}

// Report copies the worker's records to Redis, wherever they are the latest.
func (m *Member) Report(ctx context.Context, records []sessions.Record) ([]Ruling, error) {
	return m.report(ctx, records, false)
}

// report takes records that are recalled only if they are later than Redis's own.
func (m *Member) report(ctx context.Context, records []sessions.Record, recalled bool) ([]Ruling, error) {
	stored := make([]storedSession, len(records))
	for i := range records {
		stored[i] = storeSession(&records[i])
	}
	named := args{"worker": m.id, "sessions": stored, "recalled": recalled}
	replies, err := m.store.run(ctx, sessionReportScript, named).Slice()
	rulings := make([]Ruling, len(replies))
	for i, item := range replies {
		f := replyOf(item)
		rulings[i] = Ruling{Ended: f.text("objection") == "ended", Taken: f.text("objection") == "taken"}
		if f.flag("extended") {
			rulings[i].Extended = time.UnixMilli(f.number("extended"))
		}
		switch {
		case rulings[i].Ended:
			m.store.journal.forget(entryName(records[i].Key, records[i].Epoch))
		case !f.flag("objection") && !recalled:
			m.store.journal.note(m.membership.Deployment, &records[i])
		}
	}
	return rulings, notMember(err)
}

// LeftBehind is what workers that have gone have left on a worker's engines.
type LeftBehind struct {
	// Sessions are away, and now the worker's to resume and report. Each has a new term.
	Sessions []sessions.Record
	// Containers are those of sessions that ended while they were away, for it to remove.
	Containers []string
	// Saved are the files of sessions that have ended, moved or started again, for it to delete.
	Saved []SavedFiles
}

// SavedFiles is one engine's copy of a session's saved files.
type SavedFiles struct {
	// Name is for [Member.Take].
	Name                        string
	Sandbox, Tenant, ID, Engine string
}

// savedFilesNamed reads what saved_name in the scripts has made. A container's id gives nothing.
func savedFilesNamed(name string) SavedFiles {
	var parts [4]string
	if decode(name, &parts) != nil {
		return SavedFiles{}
	}
	return SavedFiles{Name: name, Sandbox: parts[0], Tenant: parts[1], ID: parts[2], Engine: parts[3]}
}

// HandOver gives a saved session to another worker, which fetches its files and resumes it. It reports false if
// Redis does not have it as saved, if a job is starting it, or if that worker takes no session: try again.
func (m *Member) HandOver(ctx context.Context, record sessions.Record, to string) (bool, error) {
	named := args{"worker": m.id, "key": record.Key, "epoch": record.Epoch, "to": to}
	return m.store.run(ctx, sessionHandOverScript, named).Bool()
}

var sessionHandOverScript = script("session_hand_over", "sessions", "upkeep")

// Take finds what is left behind. removed names what an earlier answer had to discard, and has gone. resuming
// has the keys of the sessions that the worker is still busy with.
func (m *Member) Take(ctx context.Context, removed []string, resuming ...string) (left LeftBehind, _ error) {
	busy := map[string]bool{}
	for _, key := range resuming {
		busy[key] = true
	}
	named := args{"worker": m.id, "served": m.served, "removed": append([]string{}, removed...), "resuming": busy}
	returned, err := m.store.run(ctx, sessionTakeScript, named).Result()
	if err != nil {
		return left, notMember(err)
	}
	left.Containers = replyOf(returned).texts("containers")
	for _, name := range replyOf(returned).texts("saved") {
		left.Saved = append(left.Saved, savedFilesNamed(name))
	}
	m.store.journal.forgetRemoved(removed)
	stored, err := sessionsIn(replyOf(returned))
	for i := range stored {
		record, err := stored[i].record()
		if err != nil {
			return left, err
		}
		left.Sessions = append(left.Sessions, record)
	}
	return left, err
}

// PutBack gives up a claim, since the worker does not have the job's session. With noRoom, the job
// is parked until some worker has room for it.
func (m *Member) PutBack(ctx context.Context, claim *Claim, noRoom bool) error {
	return m.store.run(ctx, putBackScript, m.about(claim, args{"no_room": noRoom})).Err()
}

// placementIn reads what a claim says of its job's session, if it has one.
func placementIn(claim reply) (*sessions.Placement, error) {
	if !claim.flag("session") {
		return nil, nil
	}
	var stored storedSession
	if err := decode(claim.text("session"), &stored); err != nil {
		return nil, err
	}
	record, err := stored.record()
	return &sessions.Placement{Record: record, Now: stored.Claimed, Forgot: stored.Forgot != 0}, err
}
