package docker

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzReportsAreFoundWhereverTheStreamIsCut(f *testing.F) {
	f.Add([]byte("out\x00MA"), []byte("\x00"), uint8(1))
	f.Add([]byte("a;b\x00\x00"), []byte("later"), uint8(7))
	f.Fuzz(func(t *testing.T, before, after []byte, size uint8) {
		const mark = "\x00MARK"
		if bytes.Contains(before, []byte(mark)) || bytes.Contains(after, []byte(mark)) {
			return
		}
		var seen strings.Builder
		stream := markedStream{mark: []byte(mark)}
		for whole := string(before) + mark + "end 0;" + string(after); whole != ""; {
			n := min(len(whole), int(size)+1)
			stream.split([]byte(whole[:n]), func(data []byte) { seen.Write(data) }, func(report string) { seen.WriteString("<" + report + ">") })
			whole = whole[n:]
		}
		assert.Equal(t, string(before)+"<end 0>"+string(after), seen.String()+string(stream.held))
	})
}
