package tokens

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/limits"
)

const (
	maxFile = limits.MiB
	example = `"tokens:" and then a line "- {token: …, tenant: …}" for each`
)

// Load reads the tokens of a YAML file, which must have at least one, in place of those of the last. After an error,
// nothing has changed.
func (s *Set) Load(path string) error {
	text, err := readFile(path)
	if err != nil {
		return err
	}
	return s.load(path, text)
}

func readFile(path string) ([]byte, error) {
	text, err := records.WholeFile(path, maxFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the tokens: %w", err)
	}
	return text, nil
}

// parse walks the nodes itself, because the library's messages quote the values
// that they refuse, and any of those could be a token.
func (s *state) parse(text []byte) error {
	root, err := onlyDocument(text)
	if err != nil {
		return err
	}
	top, err := members(root, "tokens")
	if err != nil {
		return err
	}
	list := top["tokens"]
	if list == nil || list.Kind != yaml.SequenceNode || len(list.Content) == 0 {
		return refuse(root, "there is no list of tokens; write %s", example)
	}
	for _, item := range list.Content {
		token, grant, err := readEntry(item)
		if err != nil {
			return err
		}
		if err := s.add(token, grant); err != nil {
			return refuse(item, "%v", err)
		}
	}
	return nil
}

var linePrefix = regexp.MustCompile(`line \d+: `)

func onlyDocument(text []byte) (root *yaml.Node, _ error) {
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, fmt.Errorf("is empty; write %s", example)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%snot valid YAML; save it as UTF-8, indent with spaces, "+
				"and quote a token that starts with punctuation",
				linePrefix.FindString(err.Error()))
		case document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, refuse(&document, `a second document; put every token under one "tokens" key`)
		default:
			root = document.Content[0]
		}
	}
}

func readEntry(item *yaml.Node) (token string, grant Grant, _ error) {
	fields, err := members(item, "token", "name", "tenant", "sandboxes", "operator",
		"max_in_flight", "max_sessions", "max_snapshot_bytes", "max_builds")
	if err != nil {
		return "", grant, err
	}
	names := map[string]*string{"name": &grant.Name, "tenant": &grant.Tenant}
	counts := map[string]*int{
		"max_in_flight": &grant.MaxInFlight, "max_sessions": &grant.Quota.MaxSessions, "max_builds": &grant.Quota.MaxBuilds,
	}
	for key, node := range fields {
		// An empty value must not quietly mean "all" or "no limit".
		want, ok := "one value, in quotes if it starts with punctuation", isText(node)
		switch key {
		case "token":
			token = strings.TrimSpace(node.Value)
		case "name", "tenant":
			*names[key] = node.Value
			want = fmt.Sprintf("a name of at most %d bytes", limits.MaxName)
			ok = ok && len(node.Value) <= limits.MaxName
		case "sandboxes":
			want = "a list of names, such as [default]; leave it out to permit all"
			ok = node.Decode(&grant.Sandboxes) == nil && len(grant.Sandboxes) > 0
		case "max_in_flight", "max_sessions", "max_builds":
			*counts[key], err = strconv.Atoi(node.Value)
			want, ok = "a whole number from 1; leave it out for no limit", err == nil && *counts[key] > 0
		case "max_snapshot_bytes":
			grant.Quota.MaxSnapshotBytes, err = limits.ParseBytes(node.Value)
			want = "a size above zero, such as 20GiB; leave it out for no limit"
			ok = err == nil && grant.Quota.MaxSnapshotBytes > 0
		case "operator":
			unquoted := yaml.Node{Kind: yaml.ScalarNode, Value: node.Value}
			want, ok = "true or false", ok && unquoted.Decode(&grant.Operator) == nil
		}
		if !ok {
			return "", grant, refuse(node, "%s: must be %s", key, want)
		}
	}
	return token, grant, nil
}

func isText(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.ShortTag() != "!!null" && node.Value != "" &&
		node.Style&yaml.TaggedStyle == 0
}

// members reads a mapping that may have only the known keys, in any letter case.
func members(node *yaml.Node, known ...string) (map[string]*yaml.Node, error) {
	if node.Kind != yaml.MappingNode {
		return nil, refuse(node, "must be a mapping with the keys %s", strings.Join(known, ", "))
	}
	found := map[string]*yaml.Node{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := strings.ToLower(pair[0].Value), pair[1]
		switch {
		case !slices.Contains(known, key):
			return nil, refuse(pair[0], "unknown key at column %d; %s", pair[0].Column, text.Hint(key, known))
		case found[key] != nil:
			return nil, refuse(pair[0], "%s: is set twice", key)
		case value.Kind == yaml.AliasNode:
			value = value.Alias
		}
		found[key] = value
	}
	return found, nil
}

func refuse(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, args...))
}
