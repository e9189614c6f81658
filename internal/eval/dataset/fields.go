package dataset

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Lenient accepts what Python's json module writes and reads.
var Lenient = json.JoinOptions(
	jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), json.MatchCaseInsensitiveNames(true),
)

// Member is a name and a value, both as they were written.
type Member struct {
	Name        string
	Key, Value  jsontext.Value
	folded      string
	wasAskedFor bool
}

// Fields are the members of a JSON object. Names match in any letter case and
// with or without underscores. Fields remember which members were read, so that
// those that nothing used can be named, and the first value of a wrong type.
type Fields struct {
	Members []Member
	err     error
}

// Parse splits an object into its members, which share its memory.
func Parse(object []byte) (*Fields, error) {
	if jsontext.Value(object).Kind() != '{' {
		return nil, errors.New("not a JSON object")
	}
	fields, decoder := &Fields{}, jsontext.NewDecoder(bytes.NewBuffer(object), Lenient)
	next := func() (jsontext.Value, error) {
		value, err := decoder.ReadValue()
		end := int(decoder.InputOffset())
		return object[end-len(value) : end : end], err
	}
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() != '}' {
		var member Member
		if member.Key, err = next(); err == nil {
			member.Value, err = next()
		}
		member.Name, _ = Text(member.Key)
		member.folded = fold(member.Name)
		fields.Members = append(fields.Members, member)
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, fmt.Errorf("bad JSON at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
	} else if err != nil {
		return nil, fmt.Errorf("bad JSON: %w", err)
	} else if len(bytes.Trim(object[decoder.InputOffset():], " \t\r\n")) > 0 {
		return nil, fmt.Errorf("bad JSON at byte %d: text follows the object", decoder.InputOffset()+1)
	}
	return fields, nil
}

func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' {
			return -1
		}
		return r
	}, strings.ToLower(strings.TrimSpace(name)))
}

// Is reports whether the member has one of the names.
func (m *Member) Is(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return fold(name) == m.folded })
}

// find returns the first of the names that has a value other than null. Of
// two members with one name the last counts, unless the other is spelled exactly.
func (f *Fields) find(names []string) *Member {
	for _, name := range names {
		var found *Member
		folded := fold(name)
		for i := range f.Members {
			if m := &f.Members[i]; m.folded == folded && (found == nil || m.Name == name || found.Name != name) {
				found = m
			}
		}
		if found != nil && found.Value.Kind() != 'n' {
			return found
		}
	}
	return nil
}

// Peek returns a value, or nil, without counting it as used.
func (f *Fields) Peek(names ...string) jsontext.Value {
	if found := f.find(names); found != nil {
		return found.Value
	}
	return nil
}

// Has reports whether one of the names has a value that is not empty.
func (f *Fields) Has(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return !empty(f.Peek(name)) })
}

func empty(value jsontext.Value) bool {
	const short = 64
	return len(value) < short && slices.Contains([]string{"", "null", `""`, "[]", "{}", `"[]"`}, string(bytes.Join(bytes.Fields(value), nil)))
}

// Raw returns the value of the first name that has one, or nil.
func (f *Fields) Raw(names ...string) jsontext.Value {
	found := f.find(names)
	if found == nil {
		return nil
	}
	found.wasAskedFor = true
	return found.Value
}

// Ignore counts the members as used.
func (f *Fields) Ignore(names ...string) {
	for _, name := range names {
		f.Raw(name)
	}
}

// Decode fills target from the first name that has a value, if any has.
func (f *Fields) Decode(target any, names ...string) {
	if value := f.Raw(names...); value != nil && json.Unmarshal(value, target, Lenient) != nil {
		f.Failf("%.100q has a value of the wrong type", f.find(names).Name)
	}
}

// Nested is [Fields.Decode] for JSON that may be held in a string, as hubs do.
func (f *Fields) Nested(target any, name string, respell func([]byte) []byte) {
	value := f.Raw(name)
	if text, isText := Text(value); isText {
		value = respell([]byte(text))
	}
	if len(bytes.TrimSpace(value)) > 0 && json.Unmarshal(value, target, Lenient) != nil {
		f.Failf("%q does not hold the JSON that its format has there", name)
	}
}

// Text returns a string, which is empty if there is none.
func (f *Fields) Text(names ...string) (text string) {
	f.Decode(&text, names...)
	return text
}

// Texts returns a list of strings, of which a single one needs no brackets.
func (f *Fields) Texts(name string) (texts []string) {
	if one, isText := Text(f.Raw(name)); isText {
		return []string{one}
	}
	f.Decode(&texts, name)
	return texts
}

// Failf notes why the record cannot be used.
func (f *Fields) Failf(format string, args ...any) {
	f.err = cmp.Or(f.err, fmt.Errorf(format, args...))
}

// Err is the first failure.
func (f *Fields) Err() error { return f.err }

// Split tells the members that were read from the others that hold something.
func (f *Fields) Split() (used, unused []Member) {
	for _, member := range f.Members {
		if member.wasAskedFor {
			used = append(used, member)
		} else if !empty(member.Value) {
			unused = append(unused, member)
		}
	}
	return used, unused
}

// SameUse reports whether the same was read of both records.
func (f *Fields) SameUse(other *Fields) bool {
	ours, _ := f.Split()
	theirs, _ := other.Split()
	compact := func(value jsontext.Value) string {
		value = value.Clone()
		_ = value.Compact() // it has been parsed once
		return string(value)
	}
	return len(ours) == len(theirs) && !slices.ContainsFunc(ours, func(m Member) bool { return compact(m.Value) != compact(other.Peek(m.Name)) })
}

// Text reads a value if it is a string.
func Text(value jsontext.Value) (text string, isText bool) {
	isText = value.Kind() == '"' && json.Unmarshal(value, &text, Lenient) == nil
	return text, isText
}

// Label reads a string, a number or a boolean, so that 12, 12.0 and "12" are one.
func Label(value jsontext.Value) string {
	switch value.Kind() {
	case '0':
		return string(bytes.TrimSuffix(value, []byte(".0")))
	case 't', 'f':
		return string(value)
	}
	text, _ := Text(value)
	return strings.TrimSpace(text)
}
