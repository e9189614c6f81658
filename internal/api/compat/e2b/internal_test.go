package e2b

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/api/tokens"
	"github.com/sandq/sandq/jobs"
)

func TestNetworkOptionsBecomeRulesOrAreRefusedByName(t *testing.T) {
	closed := &jobs.Network{Policy: jobs.NetworkNone}
	listed := &jobs.Network{Policy: jobs.NetworkAllowlist, AllowedHosts: []string{"*.example.com"}}
	for body, want := range map[string]any{
		`{}`: nil, `{"allow_internet_access": true, "network": {}}`: nil,
		`{"allow_internet_access": false}`:                                             closed,
		`{"allow_internet_access": true, "network": {"denyOut": ["0.0.0.0/0"]}}`:       closed,
		`{"network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["*.example.com"]}}`:       listed,
		`{"allow_internet_access": false, "network": {"allowOut": ["*.example.com"]}}`: listed,
		`{"network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["0.0.0.0/0"]}}`:           nil,
		`{"network": {"denyOut": ["192.0.2.1"]}}`:                                      "deny_out only some",
		`{"network": {"allowOut": ["example.com"]}}`:                                   "allow_out alone",
		`{"network": {"rules": {"example.com": []}}}`:                                  "transform",
	} {
		var request createRequest
		require.NoError(t, json.Unmarshal([]byte(body), &request))
		lease, err := request.lease("base")
		if refusal, refused := want.(string); refused {
			assert.ErrorContains(t, err, refusal, body)
			continue
		}
		require.NoError(t, err, body)
		rules, _ := want.(*jobs.Network)
		assert.Equal(t, rules, lease.Network, body)
	}
}

func TestAnIDFitsInAHostNameAndEarlierIDsStillOpen(t *testing.T) {
	c := &client{grant: tokens.Everything, domain: "ports.example"}
	assert.Equal(t, "ports.example", c.newSandbox("code-interpreter-v1").portDomain())
	for _, unfit := range []string{"Upper", "a.b", strings.Repeat("x", 23)} {
		assert.Contains(t, c.newSandbox(unfit).portDomain(), ".invalid")
	}
	assert.NotNil(t, c.sandbox(composeID("base", strings.Repeat("0f", 16), "")))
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
