package store

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

// A request to a worker, and its answer, are published and never stored: they take none of Redis's memory for long,
// and none of its disk. Either can be lost, so the caller sends a small check every few seconds, and the worker says
// how far the request has got. Only then is a lost message sent again, so a slow link never carries one twice.

// messageKind says what a message is.
type messageKind string

// A caller sends the first three kinds, and a worker the others.
const (
	kindRequest messageKind = "request"
	kindCheck   messageKind = "check"
	kindCancel  messageKind = "cancel"
	kindAnswer  messageKind = "answer"
	kindWorking messageKind = "working"
	// kindRepeat follows a check if the worker never had the request, or has answered it already.
	kindRepeat messageKind = "repeat"
)

// message travels as a line of JSON and then its bulk.
type message struct {
	Kind messageKind `json:"kind"`
	ID   string      `json:"id"`
	From string      `json:"from"`
	// Sends is how often the request had been sent at the time of a check. The reply to the check repeats it.
	Sends   int            `json:"sends,omitzero"`
	Method  string         `json:"method,omitzero"`
	Value   jsontext.Value `json:"value,omitzero"`
	Failure *failure       `json:"failure,omitzero"`

	bulk []byte
}

// pack puts a pointer to a request or a reply in the message.
func (m *message) pack(value any) {
	m.Value = encode(value)
	if bulky, ok := value.(fleet.Bulky); ok {
		m.bulk = *bulky.Bulk()
	}
}

func (m *message) unpack(into any) error {
	if m.Failure != nil {
		return m.Failure
	}
	err := decode(string(m.Value), into)
	if bulky, ok := into.(fleet.Bulky); ok {
		*bulky.Bulk() = m.bulk
	}
	return err
}

// parseMessage does not copy the bulk, so nothing may write to it.
func parseMessage(text string) (*message, error) {
	line, rest, _ := strings.Cut(text, "\n")
	m := &message{bulk: unsafe.Slice(unsafe.StringData(rest), len(rest))}
	return m, decode(line, m)
}

// messageBuffers are reused, since otherwise a file transfer spends a fifth of its CPU time on garbage collection.
var messageBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// send publishes a message to a worker or a caller, and reports whether it was listening.
func (s *Store) send(ctx context.Context, to string, m *message) (heard bool, _ error) {
	text := messageBuffers.Get().(*bytes.Buffer)
	defer messageBuffers.Put(text)
	text.Reset()
	text.Write(encode(m))
	text.WriteByte('\n')
	text.Write(m.bulk)
	client := s.caller.client
	if text.Len() > 64<<10 {
		client = s.caller.bulk
	}
	return s.publish(ctx, client, s.key("calls", to), text.Bytes())
}

// failure is a handler's error as its caller gets it.
type failure struct {
	Text    string           `json:"text"`
	Kind    string           `json:"kind,omitzero"`
	Refusal *jobs.FieldError `json:"refusal,omitzero"`
}

var failureKinds = map[string]error{
	"not_found": fleet.ErrNotFound, "conflict": fleet.ErrConflict, "no_room": fleet.ErrNoRoom, "lost": fleet.ErrLost,
	"port_closed": fleet.ErrPortClosed, "paused": fleet.ErrPaused, "dormant": fleet.ErrDormant,
}

func failureOf(err error) *failure {
	f := &failure{Text: err.Error()}
	f.Refusal, _ = errors.AsType[*jobs.FieldError](err)
	for name, kind := range failureKinds {
		// One kind may be a case of another.
		if errors.Is(err, kind) && !errors.Is(failureKinds[f.Kind], kind) {
			f.Kind = name
		}
	}
	return f
}

func (f *failure) Error() string { return f.Text }

func (f *failure) Unwrap() error {
	if f.Refusal != nil {
		return f.Refusal
	}
	return failureKinds[f.Kind]
}
