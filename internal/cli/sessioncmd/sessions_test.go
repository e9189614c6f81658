package sessioncmd

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/jobs"
)

func TestASessionIsClosedOnlyByAnUnambiguousName(t *testing.T) {
	named := func(key, name string) fleet.Session {
		return fleet.Session{Key: key, Identity: jobs.Identity{Session: name}}
	}
	sessions := []fleet.Session{named("aaaaaaaaaaaa01", "chat"), named("bbbbbbbbbbbb01", "chat"), named("cccccccccccc01", "aaaaaaaaaaaa"), named("dddddddddddd01", "a")}
	for name, want := range map[string]int{"aaaaaaaaaaaa": 0, "bbbbbbbbbbbb01": 1, "a": 3} {
		found, err := findSession(sessions, name)
		require.NoError(t, err)
		assert.Equal(t, sessions[want], found)
	}
	_, err := findSession(sessions, "chat")
	require.ErrorContains(t, err, "any of 2 sessions")
	_, err = findSession(sessions, "b")
	require.ErrorContains(t, err, "no worker holds")
}

func FuzzPortPair(f *testing.F) {
	for _, seed := range []string{"8080:3000", ":80", "80", "", "1:0", "65536", "1:2:3", "+1:-2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var pair portPair
		if pair.UnmarshalText([]byte(text)) != nil {
			return
		}
		assert.NotZero(t, pair.remote)
		assert.Regexp(t, fmt.Sprintf(`^(0*(%d)?:)?0*%d$`, pair.local, pair.remote), text)
	})
}
