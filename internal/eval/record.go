package eval

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/text/records"
)

// lenient accepts what Python's json module writes and reads.
var lenient = json.JoinOptions(
	jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), json.MatchCaseInsensitiveNames(true),
)

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|Infinity`)

// decode fills fields from a record, and returns the record as valid JSON.
func decode(record records.Record, fields any) (jsontext.Value, error) {
	if record.Err != nil {
		return nil, record.Err
	}
	object := jsontext.Value(record.Data)
	if object.Kind() != '{' {
		return nil, errors.New("not a JSON object")
	}
	if !object.IsValid(lenient) {
		object = stringOrNonFinite.ReplaceAllFunc(object, finite)
	}
	err := json.Unmarshal(object, fields, lenient)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, fmt.Errorf("bad JSON at byte %d: %w", syntax.ByteOffset+1, syntax.Err)
	}
	if meaning, ok := errors.AsType[*json.SemanticError](err); ok {
		if !object.IsValid(lenient) {
			object = nil
		}
		return object, fmt.Errorf("%.100q has a value of the wrong type", strings.TrimPrefix(string(meaning.JSONPointer), "/"))
	}
	return object, err
}

// finite respells the numbers that Python writes and JSON lacks, as in log
// probabilities. Python reads 1e999 back as infinity.
func finite(token []byte) []byte {
	switch string(token) {
	case "NaN":
		return []byte("null")
	case "Infinity":
		return []byte("1e999")
	default:
		return token
	}
}

// textOf reads a value if it is a string.
func textOf(value jsontext.Value) (text string, isText bool) {
	isText = value.Kind() == '"' && json.Unmarshal(value, &text, lenient) == nil
	return text, isText
}

// taskID reads a string or a number, so that 12, 12.0 and "12" are one task.
func taskID(value jsontext.Value) (string, error) {
	if value.Kind() == '0' {
		return string(bytes.TrimSuffix(value, []byte(".0"))), nil
	}
	id, _ := textOf(value)
	if id = strings.TrimSpace(id); id == "" {
		return "", errors.New("task_id must be a string or a number")
	}
	return id, nil
}

// texts is a list of strings, of which a single one needs no brackets.
type texts []string

func (t *texts) UnmarshalJSON(data []byte) error {
	if one, isText := textOf(data); isText {
		*t = texts{one}
		return nil
	}
	return json.Unmarshal(data, (*[]string)(t), lenient)
}

var languageAliases = map[string]string{
	"py": "python", "python3": "python", "python 3": "python", "c++": "cpp", "js": "javascript", "golang": "go",
}

func languageName(name string) string {
	name = strings.ToLower(strings.TrimSpace(name))
	if usual, found := languageAliases[name]; found {
		return usual
	}
	return name
}
