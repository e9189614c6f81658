package tokens

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFileIsReloadedHoweverItIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := t.TempDir()
		path := filepath.Join(folder, "tokens.yaml")
		text := func(token string) []byte { return []byte("tokens: [{token: " + token + ", tenant: a}]") }
		// This is how Kubernetes updates a Secret.
		mount := func(token string) {
			require.NoError(t, errors.Join(
				os.Mkdir(filepath.Join(folder, token), 0o700), os.WriteFile(filepath.Join(folder, token, "tokens.yaml"), text(token), 0o600),
				os.Symlink(token, filepath.Join(folder, "..new")), os.Rename(filepath.Join(folder, "..new"), filepath.Join(folder, "..data"))))
		}
		mount("first")
		require.NoError(t, os.Symlink("..data/tokens.yaml", path))
		var set Set
		require.NoError(t, errors.Join(set.Load(path), set.Add("flag", Grant{Operator: true})))
		outcomes := make(chan error, 10)
		go set.Watch(t.Context(), path, func(err error) { outcomes <- err })
		time.Sleep(time.Minute)
		require.Empty(t, outcomes)
		replaced := func(old *Grant, token string) *Grant {
			require.NoError(t, <-outcomes)
			assert.True(t, old.Revoked())
			assert.Len(t, set.Grants(), 2)
			require.NotNil(t, set.Find(token))
			return set.Find(token)
		}

		grant := set.Find("first")
		mount("second")
		grant = replaced(grant, "second")
		require.NoError(t, errors.Join(os.WriteFile(path+"~", text("third"), 0o600), os.Rename(path+"~", path)))
		grant = replaced(grant, "third")

		// What one reading alone finds may be half a file.
		time.Sleep(watchInterval / 2)
		require.NoError(t, os.WriteFile(path, text("half"), 0o600))
		time.Sleep(watchInterval)
		require.NoError(t, os.WriteFile(path, text("fourth"), 0o600))
		grant = replaced(grant, "fourth")

		for content, why := range map[string]string{"": "is empty", "tokens: []": "no list", string(text("flag")): "given twice"} {
			require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
			require.ErrorContains(t, <-outcomes, why)
		}
		require.NoError(t, os.Remove(path))
		require.ErrorContains(t, <-outcomes, "cannot read")
		time.Sleep(time.Minute)
		assert.Empty(t, outcomes, "a fault is told once")
		assert.Same(t, grant, set.Find("fourth"))
		assert.False(t, grant.Revoked())
		assert.NotNil(t, set.Find("flag"))
	})
}

func TestOnlyALossOfAccessEndsATokensRequests(t *testing.T) {
	const before = "tenant: a, sandboxes: [x, y], operator: true"
	for after, revoked := range map[string]bool{
		before + ", max_sessions: 1, name: n": false, "tenant: a, operator: true": false,
		"tenant: b, sandboxes: [x, y], operator: true": true, "tenant: a, sandboxes: [x], operator: true": true,
		"tenant: a, sandboxes: [x, y]": true,
	} {
		var set Set
		require.NoError(t, set.load("file", []byte("tokens: [{token: t, "+before+"}]")))
		grant := set.Find("t")
		require.NoError(t, set.load("file", []byte("tokens: [{token: t, "+after+"}]")))
		assert.Equal(t, revoked, grant.Revoked(), after)
		assert.False(t, set.Find("t").Revoked())
	}
}

func TestATenantSharesOnlyWithOtherTenants(t *testing.T) {
	var set Set
	require.NoError(t, errors.Join(set.Add("1", Grant{Tenant: "a"}), set.Add("2", Grant{Tenant: "a"}), set.Add("3", Grant{Operator: true})))
	assert.False(t, set.Caller(set.Find("1"), 0).Shares)
	require.NoError(t, set.Add("4", Grant{Tenant: "b"}))
	assert.True(t, set.Caller(set.Find("1"), 0).Shares)
	assert.False(t, set.Caller(set.Find("3"), 0).Shares)
}
