package service

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2/maybe"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/config"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/text"
)

const (
	recordFormat = 1
	// lockLifetime is how long an unused lock's file stays.
	lockLifetime = 7 * 24 * time.Hour

	templatesFolder, notesFolder, locksFolder = "templates", "notes", "locks"
)

// localRecords is the embedded mode's [TemplateStore] and [Notes]. They are files, so that the next command finds
// what this one built. A note's or a lock's modification time is when it may be removed.
type localRecords struct {
	folder string
	// prepare makes sure that the folder can be written, before its first use.
	prepare sync.Once
}

type templateFile struct {
	Format int `json:"v"`
	fleet.Template
}

func newLocalRecords(instance string) *localRecords {
	state, err := config.StateDir()
	if err != nil {
		return &localRecords{}
	}
	return &localRecords{folder: filepath.Join(state, "embedded-"+text.Digest(instance)[:16])}
}

func (l *localRecords) path(kind string, caller Caller, name string) string {
	l.prepare.Do(func() {
		if _, err := os.Stat(l.folder); err != nil && !canMake(filepath.Dir(l.folder)) {
			l.folder = filepath.Join(os.TempDir(), "sandq-embedded-"+text.Digest(rand.Text())[:16])
		}
		for _, kind := range []string{notesFolder, locksFolder} {
			removeExpired(filepath.Join(l.folder, kind))
		}
	})
	return filepath.Join(l.folder, kind, text.Digest(caller.Tenant), text.Digest(name))
}

func canMake(folder string) bool {
	return filepath.IsAbs(folder) && os.MkdirAll(folder, 0o700) == nil && unix.Access(folder, unix.W_OK) == nil
}

func removeExpired(folder string) {
	_ = filepath.WalkDir(folder, func(name string, found fs.DirEntry, err error) error {
		if err != nil || found.IsDir() {
			return nil
		}
		// A file that has just been made has no time of its own yet.
		if info, err := found.Info(); err == nil && time.Since(info.ModTime()) > time.Hour {
			_ = os.Remove(name) // or else the next process does
		}
		return nil
	})
}

func writeRecord(name string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	return maybe.WriteFile(name, content, 0o600)
}

func (l *localRecords) SaveTemplate(_ context.Context, caller Caller, template fleet.Template) error {
	name := l.path(templatesFolder, caller, template.Name)
	if _, err := os.Stat(name); err != nil {
		if all, _ := os.ReadDir(filepath.Dir(name)); len(all) >= fleet.MaxTemplates {
			return fleet.ErrTooManyTemplates
		}
	}
	content, err := json.Marshal(templateFile{recordFormat, template})
	if err != nil {
		return err
	}
	return writeRecord(name, content)
}

func readTemplate(name string) (fleet.Template, error) {
	var stored templateFile
	content, err := os.ReadFile(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fleet.Template{}, fleet.ErrNotFound
	case err != nil:
		return fleet.Template{}, err
	case json.Unmarshal(content, &stored) != nil || stored.Format != recordFormat:
		return fleet.Template{}, fmt.Errorf("%s is damaged, or needs a newer sandq", name)
	case stored.Expired():
		_ = os.Remove(name) // or else the next reader does
		return fleet.Template{}, fleet.ErrNotFound
	}
	return stored.Template, nil
}

func (l *localRecords) Template(_ context.Context, caller Caller, name string) (fleet.Template, error) {
	template, err := readTemplate(l.path(templatesFolder, caller, name))
	if err != nil {
		return template, fmt.Errorf("template %.130q: %w", name, err)
	}
	return template, nil
}

func (l *localRecords) Templates(_ context.Context, caller Caller) (all []fleet.Template, _ error) {
	folder := filepath.Dir(l.path(templatesFolder, caller, ""))
	files, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		if file.Name()[0] == '.' { // it is being written
			continue
		}
		if template, err := readTemplate(filepath.Join(folder, file.Name())); err == nil {
			all = append(all, template)
		} else if !errors.Is(err, fleet.ErrNotFound) {
			return nil, err
		}
	}
	return all, nil
}

func (l *localRecords) DeleteTemplate(_ context.Context, caller Caller, name string) error {
	return os.RemoveAll(l.path(templatesFolder, caller, name))
}

func (l *localRecords) SaveNote(_ context.Context, caller Caller, name string, note []byte, lasts time.Duration) error {
	file := l.path(notesFolder, caller, name)
	content, err := json.Marshal(noteFile{recordFormat, time.Now().Add(lasts), note})
	if err == nil {
		err = writeRecord(file, content)
	}
	if err != nil {
		return err
	}
	return os.Chtimes(file, time.Time{}, time.Now().Add(lasts))
}

type noteFile struct {
	Format  int       `json:"v"`
	Expires time.Time `json:"expires"`
	Note    []byte    `json:"note"`
}

func (l *localRecords) Note(_ context.Context, caller Caller, name string) ([]byte, error) {
	var stored noteFile
	content, err := os.ReadFile(l.path(notesFolder, caller, name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if json.Unmarshal(content, &stored) != nil || stored.Format != recordFormat || time.Now().After(stored.Expires) {
		return nil, nil
	}
	return stored.Note, nil
}

func (l *localRecords) TryLock(_ context.Context, caller Caller, name string) (func(), error) {
	lock := flock.New(l.path(locksFolder, caller, name))
	if err := os.MkdirAll(filepath.Dir(lock.Path()), 0o700); err != nil {
		return nil, err
	}
	if held, err := lock.TryLock(); !held {
		return nil, err
	}
	_ = os.Chtimes(lock.Path(), time.Time{}, time.Now().Add(lockLifetime)) // or else it is removed sooner
	return func() { _ = lock.Close() }, nil
}

// tagged returns the built image that the caller has given this name, or else the name as it is.
func tagged(ctx context.Context, s TemplateStore, caller Caller, image string) (string, error) {
	return fleet.Tagged(image, func(name string) (fleet.Template, error) { return s.Template(ctx, caller, name) })
}
