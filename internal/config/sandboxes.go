package config

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

const sandboxesKey = "sandboxes"

// file reads the top of the document.
func (d *decoder) file(root *yaml.Node, folder string) ([]sandbox.Definition, error) {
	top, err := d.entries(root, "")
	if err != nil {
		return nil, err
	}
	var named []entry
	for _, item := range top {
		switch {
		case item.name == sandboxesKey:
			named, err = d.entries(item.value, sandboxesKey)
		case strings.HasPrefix(item.name, "x-"): // a place for anchors, as in Compose
		case slices.Contains(keysOf(reflect.TypeFor[sandbox.Definition]()), item.name):
			err = d.refuse(item.line, item.name, "belongs to a sandbox: put it under sandboxes.default")
		default:
			err = d.unknownKey(item, "", []string{sandboxesKey})
		}
		if err != nil {
			return nil, err
		}
	}
	definitions := make([]sandbox.Definition, len(named))
	for i, item := range named {
		if definitions[i], err = d.sandbox(item, folder); err != nil {
			return nil, err
		}
	}
	return definitions, nil
}

func (d *decoder) sandbox(item entry, folder string) (sandbox.Definition, error) {
	key := join(sandboxesKey, item.name)
	d.lines[key] = item.line
	definition := d.defaults(item, key)
	defaultImage := definition.Image
	definition.Image = ""
	if err := d.decode(item.value, key, reflect.ValueOf(&definition).Elem()); err != nil {
		return definition, err
	}
	if definition.Image == "" && definition.DockerPath == "" {
		definition.Image = defaultImage
	}
	definition.ResolvePaths(folder)
	err := definition.Validate()
	if refusal, ok := errors.AsType[*sandbox.DefinitionError](err); ok {
		key = join(key, refusal.Key)
		return definition, d.refuse(d.lineOf(key), key, "%s", refusal.Reason)
	}
	return definition, err
}

// defaults are those of the sandbox's profile. What is wrong with it is left to the decoding.
func (d *decoder) defaults(item entry, key string) sandbox.Definition {
	entries, _ := d.entries(item.value, key)
	for _, setting := range entries {
		var profile jobs.Profile
		if setting.name == "profile" && setting.value.Decode(&profile) == nil && profile == jobs.ProfileMachine {
			return sandbox.DefaultMachine(item.name)
		}
	}
	return sandbox.Default(item.name)
}

// lineOf finds a key or, if the file leaves it out, the nearest one above it.
func (d *decoder) lineOf(key string) int {
	for d.lines[key] == 0 && key != "" {
		key = key[:max(0, strings.LastIndexAny(key, ".["))]
	}
	return d.lines[key]
}
