package wire

import (
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func messages() []Message {
	return []Message{
		new(Config), new(Abilities), new(Spec), new(Size), new(FileHeader), new(Stopping), new(Ending), new(Cleanup),
		new(Remains), new(Request), new(Outcome), new(ProcessState), new(FileEntry), new(Count), new(Closing),
	}
}

// eachChange sets each field in turn to something that is not zero.
func eachChange(value reflect.Value, visit func(name string)) {
	for field, inner := range value.Fields() {
		switch inner.Kind() {
		case reflect.Struct:
			eachChange(inner, visit)
			continue
		case reflect.Bool:
			inner.SetBool(true)
		case reflect.String:
			inner.SetString("text\xff")
		case reflect.Slice:
			inner.Set(reflect.ValueOf([]string{"a", ""}))
		default:
			inner.SetInt(2)
		}
		visit(field.Name)
		inner.SetZero()
	}
}

func TestEveryFieldCrosses(t *testing.T) {
	for i, sent := range messages() {
		eachChange(reflect.ValueOf(sent).Elem(), func(name string) {
			received := messages()[i]
			require.NoError(t, Decode(Encode(sent), received))
			assert.Equal(t, sent, received, name)
		})
	}
}

func TestACountCannotClaimMoreThanWasSent(t *testing.T) {
	assert.ErrorIs(t, Decode([]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0x7f}, new(Config)), ErrProtocol)
}

func FuzzFrames(f *testing.F) {
	spec := Encode(&Spec{Mode: Python, Argv: []string{"python3", "main.py"}, Scrub: true, RunLimit: time.Second})
	f.Add(Append(Append(nil, Prepare, 1, spec), Exit, 1, Encode(&Ending{Detail: "why", Code: 3})))
	f.Fuzz(func(t *testing.T, data []byte) {
		for {
			frame, rest, err := Cut(data)
			if err != nil || frame.Kind == 0 {
				return
			}
			require.Equal(t, data, append(Append(nil, frame.Kind, frame.ID, frame.Payload), rest...))
			for i, decoded := range messages() {
				if Decode(frame.Payload, decoded) == nil {
					again := messages()[i]
					require.NoError(t, Decode(Encode(decoded), again))
					require.Equal(t, decoded, again)
				}
			}
			data = rest
		}
	})
}
