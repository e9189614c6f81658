package tokens

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/limits"
)

const sample = `# Two teams.
tokens:
  - token: first-secret
    tenant: acme
    sandboxes: &both [default, app]
    max_in_flight: 8
    name: ci
    max_sessions: 3
    max_snapshot_bytes: 2GiB
    max_builds: 2
  - {token: 00123, tenant: 7, sandboxes: *both, operator: "false"}
  - {token: third-secret, operator: yes}
`

func TestAFileGivesTheSameGrantsHoweverItWasSaved(t *testing.T) {
	for name, text := range map[string]string{
		"plain": sample, "CRLF": strings.ReplaceAll(sample, "\n", "\r\n"), "BOM": "\uFEFF" + sample,
		"markers": "---\n" + sample + "---\n", "capitals": strings.ReplaceAll(sample, "tenant", "Tenant"),
	} {
		var loaded state
		require.NoError(t, loaded.parse([]byte(text)), name)
		var set Set
		set.publish(&loaded)
		both := []string{"default", "app"}
		quota := fleet.Quota{MaxSessions: 3, MaxSnapshotBytes: 2 * limits.GiB, MaxBuilds: 2}
		assert.Equal(t, &Grant{Name: "ci", Tenant: "acme", Sandboxes: both, MaxInFlight: 8, Quota: quota}, set.Find("first-secret"), name)
		assert.Equal(t, &Grant{Tenant: "7", Sandboxes: both}, set.Find("00123"), name)
		assert.Equal(t, &Grant{Operator: true}, set.Find("third-secret"), name)
		for _, guess := range []string{"", "first-secre", "FIRST-SECRET", "123"} {
			assert.Nil(t, set.Find(guess))
		}
	}
}

func TestARefusalNamesTheCauseAndNeverAToken(t *testing.T) {
	for text, want := range map[string]string{
		"":                                                   "is empty",
		"SECRET":                                             "line 1: must be a mapping",
		"tokens: []":                                         "no list of tokens",
		"tokens: [SECRET]":                                   "must be a mapping",
		"tokens: [{SECRET: acme}]":                           "unknown key at column 11",
		"tokens: [{token: *SECRET}]":                         "not valid YAML",
		"tokens: [{token: !SECRET }]":                        "token: must be one value",
		"tokens: [{token: SECRET}]":                          "needs a tenant",
		"tokens: [{tenant: a}]":                              "a token is 1 to 512",
		"tokens:\n\t- token: SECRET":                         "line 2: not valid YAML",
		"tokens: []\n---\ntokens: []":                        "a second document",
		"tokens: [{token: a SECRET}]":                        "no spaces",
		"tokens: [{token: a, token: b}]":                     "set twice",
		"tokens: [{tennant: a}]":                             `did you mean "tenant"`,
		"tokens: [{sandboxes: []}]":                          "leave it out to permit all",
		"tokens: [{sandboxes: }]":                            "leave it out to permit all",
		"tokens: [{max_in_flight: 0}]":                       "leave it out for no limit",
		"tokens: [{max_in_flight: SECRET}]":                  "a whole number",
		"tokens: [{max_sessions: }]":                         "leave it out for no limit",
		"tokens: [{max_snapshot_bytes: SECRET}]":             "a size above zero",
		"tokens: [{token: SECRET, name: SECRET, tenant: a}]": "must not be the token",
		"tokens: [{token: a, tenant: a}, {token: b, tenant: a, max_sessions: 1}]":     "must agree on max_sessions",
		"tokens: [{token: SECRET, operator: true, max_builds: 1}]":                    "max_builds needs a tenant",
		"tokens: [{operator: SECRET}]":                                                "true or false",
		"tokens:\n- {token: SECRET, tenant: a}\n- {token: SECRET, tenant: b}":         "line 3: the same token",
		"tokens: [{token: a, tenant: a}, {token: b, tenant: a, max_in_flight: 1}]":    "must agree",
		"tokens: [{token: SECRET, operator: true, max_in_flight: 1}]":                 "max_in_flight needs a tenant",
		"tokens: [{token: SECRET, tenant: a}]\n#" + strings.Repeat("x", 1<<20) + "\n": "larger than the limit",
	} {
		err := new(Set).Load(testenv.File(t, "tokens.yaml", text))
		require.ErrorContains(t, err, want, "%.80s", text)
		_, said, _ := strings.Cut(err.Error(), "tokens.yaml")
		assert.NotContains(t, strings.ToUpper(said), "SECRET")
	}
}

func FuzzAFileThatIsAcceptedNeverLeavesTheServerOpen(f *testing.F) {
	f.Add(sample)
	f.Add("tokens: &a [*a]")
	f.Fuzz(func(t *testing.T, text string) {
		var set Set
		if set.load("file", []byte(text)) == nil {
			assert.False(t, set.Empty())
			assert.Nil(t, set.Find(""))
		}
	})
}
