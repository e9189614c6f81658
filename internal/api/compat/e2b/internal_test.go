package e2b

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
)

func TestARestrictionIsRefusedUnlessTheSandboxHasNoNetwork(t *testing.T) {
	offline, denying := createRequest{Internet: new(false)}, createRequest{}
	denying.Network.DenyOut = []string{"0.0.0.0/0"}
	for _, policy := range []jobs.NetworkPolicy{jobs.NetworkNone, jobs.NetworkAllowlist, jobs.NetworkUnrestricted} {
		for _, request := range []createRequest{offline, denying} {
			assert.Equal(t, policy == jobs.NetworkNone, request.unmet(&jobs.Policy{NetworkPolicy: policy}) == nil, policy)
		}
		assert.NoError(t, (&createRequest{Internet: new(true)}).unmet(&jobs.Policy{NetworkPolicy: policy}))
	}
}

func TestALimitIsNamedAsTheCellsError(t *testing.T) {
	result := jobs.Result{Outcome: jobs.Outcome{Status: jobs.TimedOut, Truncated: true}, Error: "ran for 3s"}
	result.Exception = &jobs.Exception{Name: "KeyboardInterrupt"}
	lines := resultLines(&result)
	assert.Contains(t, lines[0]["text"], "max_output_bytes")
	assert.Subset(t, lines[1], line{"name": "TimeoutError", "value": "ran for 3s"})
}

func TestALineIsSentWholeUnlessItsEndIsLate(t *testing.T) {
	output := newCellOutput()
	sentAfter := func(text string) (sent []any) {
		output.add(jobs.Chunk{Stream: "stdout", Data: []byte(text)})
		output.releasePartialLines()
		for _, one := range output.take() {
			sent = append(sent, one["text"])
		}
		return sent
	}
	assert.Empty(t, sentAfter("text"))
	assert.Equal(t, []any{"text\n"}, sentAfter("\n50%"))
	assert.Equal(t, []any{"50%"}, sentAfter(""))
}

// However output is cut into chunks, and however much of it came live, the lines hold all of it.
func FuzzCellOutput(f *testing.F) {
	f.Add("é€😀 done", uint8(0), uint8(7))
	f.Add("caught\nTraceback (most recent call last):\n  …\nand went on", uint8(40), uint8(255))
	f.Fuzz(func(t *testing.T, text string, step, live uint8) {
		output := newCellOutput()
		for rest := text[:min(int(live), len(text))]; rest != ""; {
			size := min(int(step)+1, len(rest))
			output.add(jobs.Chunk{Stream: "stderr", Data: []byte(rest[:size])})
			if rest = rest[size:]; live%2 == 1 {
				output.releasePartialLines()
			}
		}
		var joined strings.Builder
		for _, one := range output.finish(&jobs.Result{Outcome: jobs.Outcome{Stderr: text}}) {
			joined.WriteString(one["text"].(string))
			assert.True(t, utf8.ValidString(one["text"].(string)) || !utf8.ValidString(text))
		}
		assert.Equal(t, text, joined.String())
	})
}

func FuzzMetadataFilter(f *testing.F) {
	f.Add("a b", "c&d=%+")
	f.Fuzz(func(t *testing.T, key, value string) {
		_, _ = parseMetadata(key)
		parsed, err := parseMetadata(url.Values{url.PathEscape(key): {url.PathEscape(value)}}.Encode())
		require.NoError(t, err)
		assert.Equal(t, map[string]string{key: value}, parsed)
	})
}

func TestEveryStatusOfAnErrorHasAConnectCode(t *testing.T) {
	for _, row := range statuses {
		assert.Contains(t, codes, row.status, http.StatusText(row.status))
	}
}
