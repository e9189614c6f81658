package supervisor

import (
	"encoding/binary"
	"fmt"
	"math"
)

// marshal appends a value in Python's marshal format, which a forked child
// reads in one C call. Strings become bytes.
func marshal(out []byte, value any) []byte {
	switch value := value.(type) {
	case bool:
		if value {
			return append(out, 'T')
		}
		return append(out, 'F')
	case int:
		return tagged(out, 'i', value)
	case float64:
		return binary.LittleEndian.AppendUint64(append(out, 'g'), math.Float64bits(value))
	case string:
		return append(tagged(out, 's', len(value)), value...)
	case []byte:
		return append(tagged(out, 's', len(value)), value...)
	case []string:
		return marshalList(out, value)
	case []any:
		return marshalList(out, value)
	case map[string]string:
		out = append(out, '{')
		for name, text := range value {
			out = marshal(marshal(out, name), text)
		}
		return append(out, '0')
	default:
		panic(fmt.Sprintf("supervisor: cannot marshal %T", value))
	}
}

func marshalList[T any](out []byte, items []T) []byte {
	out = tagged(out, '[', len(items))
	for _, item := range items {
		out = marshal(out, item)
	}
	return out
}

func tagged(out []byte, tag byte, number int) []byte {
	return binary.LittleEndian.AppendUint32(append(out, tag), uint32(number))
}
