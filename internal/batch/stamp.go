package batch

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/jobs"
)

// StampKey names the member that a batch adds to each line of results.
const StampKey = "sandq"

const formatVersion = 1

var errNoStamp = errors.New("is not a result")

// stamp is all that resuming needs to know of a line, whatever its shape.
type stamp struct {
	Format int         `json:"format"`
	Status jobs.Status `json:"status"`
	Passed *bool       `json:"passed,omitempty"`
	// Fingerprint is set on the lines that a later run may keep.
	Fingerprint *digest `json:"fingerprint,omitempty"`
}

func stampOf(result *jobs.Result) stamp {
	return stamp{Format: formatVersion, Status: result.Status, Passed: result.Passed}
}

// Marshal writes a value as one line of JSON, with no newline and no HTML escapes.
func Marshal(value any) ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSpace(line.Bytes()), err
}

func (s stamp) appendTo(object []byte) ([]byte, error) {
	open, closed := bytes.CutSuffix(bytes.TrimSpace(object), []byte("}"))
	if !closed {
		return nil, fmt.Errorf("%.40q is not a JSON object", object)
	}
	if len(open) > 1 {
		open = append(open, ',')
	}
	text, err := json.Marshal(s)
	return fmt.Appendf(open, `"%s":%s}`, StampKey, text), err
}

// readStamp returns errNoStamp for any JSON value that a batch did not write.
func readStamp(line []byte) (stamp, error) {
	var stamped struct {
		Stamp stamp `json:"sandq"`
	}
	err := jsonv2.Unmarshal(line, &stamped, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	if _, broken := errors.AsType[*jsontext.SyntacticError](err); broken {
		return stamp{}, err
	}
	if stamped.Stamp.Format == 0 {
		return stamp{}, errNoStamp
	}
	return stamped.Stamp, err
}

func (d digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

func (d *digest) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(d)) {
		return errors.New("is not a fingerprint")
	}
	_, err := hex.Decode(d[:], text)
	return err
}
