package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/internal/fleet"
)

const templateFormat = 1

type storedTemplate struct {
	Format int `json:"v"`
	fleet.Template
}

func (s *Store) templatesKey(tenant string) string {
	return s.key("templates", string(fleet.HashRef("templates", tenant, "")))
}

// SaveTemplate replaces any template of the same name. Concurrent calls may
// slightly exceed [MaxTemplates].
func (s *Store) SaveTemplate(ctx context.Context, tenant string, template fleet.Template) error {
	key := s.templatesKey(tenant)
	count, err := s.client.HLen(ctx, key).Result()
	if err != nil {
		return err
	}
	if count >= fleet.MaxTemplates && !s.client.HExists(ctx, key, template.Name).Val() {
		if live, err := s.Templates(ctx, tenant); err != nil {
			return err
		} else if len(live) >= fleet.MaxTemplates {
			return fleet.ErrTooManyTemplates
		}
	}
	record, err := json.Marshal(storedTemplate{templateFormat, template})
	if err != nil {
		return err
	}
	return s.client.HSet(ctx, key, template.Name, record).Err()
}

// Template returns [ErrNotFound] for one that has expired too.
func (s *Store) Template(ctx context.Context, tenant, name string) (fleet.Template, error) {
	record, err := s.client.HGet(ctx, s.templatesKey(tenant), name).Result()
	if err == nil {
		if template, err := readTemplate(record); err != nil || !template.Expired() {
			return template, err
		}
	} else if !errors.Is(err, redis.Nil) {
		return fleet.Template{}, err
	}
	return fleet.Template{}, fmt.Errorf("template %.130q: %w", name, fleet.ErrNotFound)
}

// Templates lists a tenant's templates, and deletes those that have expired.
func (s *Store) Templates(ctx context.Context, tenant string) ([]fleet.Template, error) {
	records, err := s.bulk.HVals(ctx, s.templatesKey(tenant)).Result()
	if err != nil {
		return nil, err
	}
	var live []fleet.Template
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

func readTemplate(record string) (fleet.Template, error) {
	var stored storedTemplate
	if err := json.Unmarshal([]byte(record), &stored); err != nil {
		return fleet.Template{}, fmt.Errorf("a stored template is damaged: %w", err)
	}
	if stored.Format > templateFormat {
		return fleet.Template{}, fmt.Errorf(
			"template %q has format %d, which needs a newer sandq", stored.Name, stored.Format,
		)
	}
	return stored.Template, nil
}

// Tagged returns the built image that the tenant has given this name, or else the name as it is.
func (s *Store) Tagged(ctx context.Context, tenant, image string) (string, error) {
	return fleet.Tagged(image, func(name string) (fleet.Template, error) { return s.Template(ctx, tenant, name) })
}
