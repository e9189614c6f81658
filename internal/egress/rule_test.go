package egress

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRulesAreReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]string{
		" API.Example.com.:443": `{"name":"api.example.com","ports":[443]}`,
		"*.example.com":         `{"name":"*.example.com","ports":[80,443]}`,
		"10.0.0.5:1":            `{"range":"10.0.0.5/32","ports":[1]}`,
		"10.0.0.5/24:65535":     `{"range":"10.0.0.0/24","ports":[65535]}`,
		"[2001:db8::1]:22":      `{"range":"2001:db8::1/128","ports":[22]}`,
		"2001:db8::1":           `{"range":"2001:db8::1/128","ports":[80,443]}`,
	} {
		rule, err := ParseRule(text)
		require.NoError(t, err)
		got, err := json.Marshal(rule)
		require.NoError(t, err)
		assert.JSONEq(t, want, string(got))
	}
	for _, text := range []string{"", "*", "a.*.com", "*example.com", "example.com:0", "example.com:65536", "http://example.com", "example.com/path", "0x7f.1"} {
		_, err := ParseRule(text)
		assert.Error(t, err, text)
	}
}

func TestAnyNameCoversNamesButNoAddress(t *testing.T) {
	rule, err := ParseRule(AnyName)
	require.NoError(t, err)
	assert.True(t, rule.Covers("a.example.com"))
	assert.False(t, rule.Covers("192.0.2.1"))
	narrow, err := ParseRule("*.example.com")
	require.NoError(t, err)
	assert.False(t, narrow.includes(rule), "a session cannot widen its sandbox's list with it")
}

func FuzzARuleCoversTheHostThatItNames(f *testing.F) {
	for _, text := range []string{"Example.com", "::ffff:10.0.0.1", "[::1]:80", "*.a", "10.0.0.0/8"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, _ := ParseRule(text)
		if host, err := ParseHost(text); err == nil {
			assert.True(t, rule.Covers(host))
		}
	})
}
