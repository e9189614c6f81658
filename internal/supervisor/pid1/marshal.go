//go:build linux

package main

import "encoding/binary"

// marshal writes a list in Python's marshal format, which a forked child reads
// in one C call. Strings become bytes.
func marshal(values ...any) []byte {
	tagged := func(out []byte, tag byte, number int) []byte {
		return binary.LittleEndian.AppendUint32(append(out, tag), uint32(number))
	}
	out := tagged(nil, '[', len(values))
	for _, value := range values {
		switch value := value.(type) {
		case bool:
			if value {
				out = append(out, 'T')
			} else {
				out = append(out, 'F')
			}
		case int:
			out = tagged(out, 'i', value)
		case string:
			out = append(tagged(out, 's', len(value)), value...)
		case []string:
			out = tagged(out, '[', len(value))
			for _, text := range value {
				out = append(tagged(out, 's', len(text)), text...)
			}
		default:
			panic("marshal: a value of an unknown type")
		}
	}
	return out
}
