package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// MostTemplates bounds one tenant's templates. A large set of tasks has an image for each.
	MostTemplates  = 100_000
	templateFormat = 1
)

// ErrTooManyTemplates means that the tenant must delete some first.
var ErrTooManyTemplates error = &jobs.FieldError{Field: "name", Reason: fmt.Sprintf("a tenant has at most %d templates; delete some", MostTemplates)}

// Template is a tenant's name for what sessions start from: an image or a snapshot.
type Template struct {
	Name    string        `json:"name"`
	Sandbox string        `json:"sandbox"`
	Image   string        `json:"image,omitempty"`
	Budget  limits.Budget `json:"budget,omitzero"`
	// Snapshot is an id, and Source the name of the session that it was taken of.
	Snapshot string    `json:"snapshot,omitempty"`
	Source   string    `json:"source,omitempty"`
	Created  time.Time `json:"created"`
	// Expires is zero for a template that lasts until it is deleted.
	Expires time.Time `json:"expires,omitzero"`
}

// Expired reports whether the template has ended with its snapshot.
func (t *Template) Expired() bool { return !t.Expires.IsZero() && t.Expires.Before(time.Now()) }

type storedTemplate struct {
	Format int `json:"v"`
	Template
}

func (s *Store) templatesKey(tenant string) string {
	return s.key("templates", string(hashRef("templates", tenant, "")))
}

// SaveTemplate replaces any template of the same name. Concurrent calls may
// slightly exceed [MostTemplates].
func (s *Store) SaveTemplate(ctx context.Context, tenant string, template Template) error {
	key := s.templatesKey(tenant)
	count, err := s.client.HLen(ctx, key).Result()
	if err != nil {
		return err
	}
	if count >= MostTemplates && !s.client.HExists(ctx, key, template.Name).Val() {
		if live, err := s.Templates(ctx, tenant); err != nil {
			return err
		} else if len(live) >= MostTemplates {
			return ErrTooManyTemplates
		}
	}
	record, err := json.Marshal(storedTemplate{templateFormat, template})
	if err != nil {
		return err
	}
	return s.client.HSet(ctx, key, template.Name, record).Err()
}

// Template returns [ErrNotFound] for one that has expired too.
func (s *Store) Template(ctx context.Context, tenant, name string) (Template, error) {
	record, err := s.client.HGet(ctx, s.templatesKey(tenant), name).Result()
	if err == nil {
		if template, err := readTemplate(record); err != nil || !template.Expired() {
			return template, err
		}
	} else if !errors.Is(err, redis.Nil) {
		return Template{}, err
	}
	return Template{}, fmt.Errorf("template %.130q: %w", name, ErrNotFound)
}

// Templates lists a tenant's templates, and deletes those that have expired.
func (s *Store) Templates(ctx context.Context, tenant string) ([]Template, error) {
	records, err := s.bulk.HVals(ctx, s.templatesKey(tenant)).Result()
	if err != nil {
		return nil, err
	}
	var live []Template
	var expired []string
	for _, record := range records {
		template, err := readTemplate(record)
		if err != nil {
			return nil, err
		} else if template.Expired() {
			expired = append(expired, template.Name)
		} else {
			live = append(live, template)
		}
	}
	if len(expired) > 0 {
		err = s.bulk.HDel(ctx, s.templatesKey(tenant), expired...).Err()
	}
	return live, err
}

// DeleteTemplate succeeds if there is none.
func (s *Store) DeleteTemplate(ctx context.Context, tenant, name string) error {
	return s.client.HDel(ctx, s.templatesKey(tenant), name).Err()
}

func readTemplate(record string) (Template, error) {
	var stored storedTemplate
	if err := json.Unmarshal([]byte(record), &stored); err != nil {
		return Template{}, fmt.Errorf("a stored template is damaged: %w", err)
	}
	if stored.Format > templateFormat {
		return Template{}, fmt.Errorf("template %q has format %d, which needs a newer sandq", stored.Name, stored.Format)
	}
	return stored.Template, nil
}
