package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/google/renameio/v2/maybe"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/sessions"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/limits"
)

// journal is a folder with the deployment's id, and a file for each session that can outlive its
// worker. If a worker dies and Redis loses its data, nothing else says whose its container or saved files are.
// The workers of one host share it.
type journal struct {
	// folder is empty if there is no journal.
	folder string
	// warn is called when the folder cannot be written. Sessions go on without it.
	warn     func(error)
	warnOnce sync.Once
	// noting orders the notes of reports that were under way together.
	noting sync.Mutex
}

type journalEntry struct {
	Format     int             `json:"v"`
	Deployment string          `json:"deployment"`
	Record     sessions.Record `json:"record"`
}

const deploymentFile = "deployment"

func (j *journal) read(name string) string {
	if j.folder == "" {
		return ""
	}
	content, _ := os.ReadFile(filepath.Join(j.folder, name))
	return string(content)
}

func (j *journal) write(name string, content []byte) {
	if j.folder == "" || j.read(name) == string(content) {
		return
	}
	err := os.MkdirAll(j.folder, 0o700)
	if err == nil {
		err = maybe.WriteFile(filepath.Join(j.folder, name), content, 0o600)
	}
	if err != nil {
		j.warnOnce.Do(func() { j.warn(err) })
	}
}

func entryName(key string, epoch int64) string {
	return text.Digest(key, strconv.FormatInt(epoch, 10)) + ".json"
}

func (j *journal) forget(name string) {
	if j.folder == "" {
		return
	}
	err := os.Remove(filepath.Join(j.folder, name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		j.warnOnce.Do(func() { j.warn(err) })
	}
}

// note follows a record that Redis has accepted, unless it has a later one.
func (j *journal) note(deployment string, record *sessions.Record) {
	if record.Ordinary() || (record.GraceMS == 0 && record.Held()) {
		return
	}
	j.noting.Lock()
	defer j.noting.Unlock()
	name := entryName(record.Key, record.Epoch)
	var last journalEntry
	_ = decode(j.read(name), &last) // there may be none
	switch {
	case last.Deployment == deployment && last.Record.Term == record.Term && last.Record.Version > record.Version:
	case record.Held() || record.State == sessions.Away:
		j.write(name, encode(journalEntry{Format, deployment, *record}))
	case record.Lease != nil:
		j.forget(name)
	}
}

// entries reads the journal, by file name.
func (j *journal) entries() map[string]journalEntry {
	entries := map[string]journalEntry{}
	files, _ := os.ReadDir(j.folder)
	for _, file := range files {
		var entry journalEntry
		if filepath.Ext(file.Name()) == ".json" && decode(j.read(file.Name()), &entry) == nil {
			entries[file.Name()] = entry
		}
	}
	return entries
}

// forgetRemoved forgets the sessions whose container or saved files have been discarded.
func (j *journal) forgetRemoved(removed []string) {
	if len(removed) == 0 {
		return
	}
	for file, entry := range j.entries() {
		record := &entry.Record
		for _, name := range removed {
			saved := savedFilesNamed(name)
			if name == record.Container || (saved.ID != "" && saved.ID == record.Saved && saved.Engine == record.Engine) {
				j.forget(file)
			}
		}
	}
}

// away lists a deployment's sessions as they would be if their workers had gone.
func (j *journal) away(deployment string) (records []sessions.Record) {
	for file, entry := range j.entries() {
		record := entry.Record
		remains := time.Duration(record.GraceMS) * time.Millisecond
		if record.Saved != "" || record.Paused {
			// Saved files and a frozen container do not remove themselves, so Redis must hear that they are due.
			remains += limits.MaxLifetime.Duration()
		}
		switch ends := record.Ends(); {
		case !ends.IsZero() && time.Since(ends) > remains:
			j.forget(file)
		case entry.Deployment == deployment:
			record.State = sessions.Away
			records = append(records, record)
		}
	}
	return records
}

// Forget takes a session that has been closed out of the journal.
func (m *Member) Forget(session fleet.SessionRef) {
	m.store.journal.forget(entryName(session.Key, session.Epoch))
}

// Recall tells Redis of the sessions in the journal that it has forgotten. They are away until their
// worker reports them, or another resumes them. It may be called before [Member.Join].
func (m *Member) Recall(ctx context.Context) error {
	for some := range slices.Chunk(m.store.journal.away(m.membership.Deployment), chunk) {
		if _, err := m.report(ctx, some, true); err != nil {
			return err
		}
	}
	return nil
}
