package service

import (
	"context"
	"time"

	"github.com/sandq/sandq/internal/fleet"
)

// TemplateStore is the part of a [Service] that keeps templates. One that has
// expired is not found.
type TemplateStore interface {
	// SaveTemplate replaces any template of the same name.
	SaveTemplate(ctx context.Context, caller Caller, template fleet.Template) error
	Template(ctx context.Context, caller Caller, name string) (fleet.Template, error)
	Templates(ctx context.Context, caller Caller) ([]fleet.Template, error)
	DeleteTemplate(ctx context.Context, caller Caller, name string) error
	Notes
}

// Notes is the part of a [Service] through which the servers that build images share their work.
type Notes interface {
	// SaveNote keeps a small value for a time, in place of any of the same name.
	SaveNote(ctx context.Context, caller Caller, name string, note []byte, lifetime time.Duration) error
	// Note returns nil if there is none.
	Note(ctx context.Context, caller Caller, name string) ([]byte, error)
	// TryLock returns nil if another holds the lock. A lock ends with its holder's process.
	TryLock(ctx context.Context, caller Caller, name string) (unlock func(), _ error)
}

// SaveTemplate implements [TemplateStore].
func (q *Queue) SaveTemplate(ctx context.Context, caller Caller, template fleet.Template) error {
	return q.Store.SaveTemplate(ctx, caller.Tenant, template)
}

// Template implements [TemplateStore].
func (q *Queue) Template(ctx context.Context, caller Caller, name string) (fleet.Template, error) {
	return q.Store.Template(ctx, caller.Tenant, name)
}

// Templates implements [TemplateStore].
func (q *Queue) Templates(ctx context.Context, caller Caller) ([]fleet.Template, error) {
	return q.Store.Templates(ctx, caller.Tenant)
}

// DeleteTemplate implements [TemplateStore].
func (q *Queue) DeleteTemplate(ctx context.Context, caller Caller, name string) error {
	return q.Store.DeleteTemplate(ctx, caller.Tenant, name)
}

// SaveNote implements [Notes].
func (q *Queue) SaveNote(ctx context.Context, caller Caller, name string, note []byte, lifetime time.Duration) error {
	return q.Store.SaveNote(ctx, caller.Tenant, name, note, lifetime)
}

// Note implements [Notes].
func (q *Queue) Note(ctx context.Context, caller Caller, name string) ([]byte, error) {
	return q.Store.Note(ctx, caller.Tenant, name)
}

// TryLock implements [Notes].
func (q *Queue) TryLock(ctx context.Context, caller Caller, name string) (func(), error) {
	return q.Store.TryLock(ctx, caller.Tenant, name)
}
