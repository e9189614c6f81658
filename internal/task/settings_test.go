package task

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const fullSettings = `version = "1.0"
artifacts = ["/app/a", { source = "/b", service = "db", exclude = ["*.log"] }]
[metadata]
anything = [1, 2]
[environment]
memory = "1.5G"
storage_mb = 100
cpus = 2
allow_internet = false
allowed_hosts = []
[environment.healthcheck]
command = """true
true"""
[agent]
timeout_sec = 30
user = 1000
[verifier]
env = { A = "task", B = "task" }
[[steps]]
name = "one"
min_reward = 1
[[steps]]
name = "two"
agent = { timeout_sec = 0.5, network_mode = "Allowlist", allowed_hosts = ["example.com"] }
verifier = { env = { B = "step" }, environment = { docker_image = "other" } }
`

func TestSettingsAreReadHoweverTheyWereSaved(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(fullSettings)
	require.NoError(t, err)
	for _, text := range []string{fullSettings, "\uFEFF" + strings.ReplaceAll(fullSettings, "\n", "\r\n"), wide} {
		s, err := parseSettings([]byte(text))
		require.NoError(t, err)
		assert.Equal(t, limits.Budget{CPU: 2, Memory: 1536 * limits.MiB, Disk: 100 * limits.MiB}, s.Environment.budget())
		assert.Equal(t, []string{noNetwork, "true\ntrue"}, []string{s.Environment.Mode, s.Environment.Healthcheck.Command})
		steps, err := s.steps("task")
		require.NoError(t, err)
		require.Len(t, steps, 2)
		one, two := steps[0], steps[1]
		assert.Equal(t, []any{limits.Seconds(30), false, map[string]float64{"reward": 1}},
			[]any{*one.agent.Seconds, one.separate(), one.minimum})
		assert.Equal(t, []any{limits.Seconds(0.5), "1000", allowlist, true, map[string]string{"A": "task", "B": "step"}},
			[]any{*two.agent.Seconds, userOf(two.agent.User), two.agent.Mode, two.separate(), two.verifier.Env})
		assert.Equal(t, []artifact{{source: "/app/a"}, {source: "/b", service: "db", exclude: []string{"*.log"}}}, two.artifacts)
	}
}

var badSettings = map[string]string{
	"\n[agent":                                      "line 2",
	"[environment]\ncpus = \"two\"":                 "line 2: this key takes no string",
	"[environment]\ncpus = nan":                     "environment.cpus",
	"[environment]\nmemory = \"lots\"":              `environment.memory: "lots"`,
	"[environment]\nmemory = \"2G\"\nmemory_mb = 1": "memory_mb",
	"[environment]\nnetwork_mode = \"open\"":        "public, no-network, allowlist",
	"[agent]\nallowed_hosts = [\"a.example\"]":      "agent.allowed_hosts",
	"[verifier]\ntimeout_sec = -1":                  "verifier.timeout_sec",
	"[[steps]]\nname = \"../x\"":                    "steps.0.name",
}

func TestBadSettingsAreRefusedWithTheirPlace(t *testing.T) {
	for text, place := range badSettings {
		_, err := parseSettings([]byte(text))
		assert.ErrorContains(t, err, place, text)
	}
}

func FuzzSettingsThatAreAcceptedCanBeUsed(f *testing.F) {
	f.Add([]byte(fullSettings))
	for text := range badSettings {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := parseSettings(data)
		if err != nil {
			return
		}
		budget := s.Environment.budget()
		assert.True(t, budget.CPU >= 0 && budget.Memory >= 0 && budget.Disk >= 0)
		steps, _ := s.steps("task")
		for i := range steps {
			assert.True(t, isBelow(steps[i].folder, "task"))
			assert.Positive(t, valueOr(steps[i].verifier.Seconds, 1).Duration())
		}
	})
}

func TestARewardIsAFiniteNumberOrNothing(t *testing.T) {
	for text, want := range map[string]float64{"1": 1, " 0.5\r\n": 0.5, "\uFEFF-2e0\n": -2} {
		rewards, err := parseRewardText([]byte(text))
		require.NoError(t, err)
		assert.Equal(t, Rewards{"reward": want}, rewards)
	}
	for _, text := range []string{"", "\n", "nan", "Inf", "1e999", "1\n0\n", "1,0", "PASS"} {
		_, err := parseRewardText([]byte(text))
		require.Error(t, err, text)
	}
	for text, want := range map[string]float64{`{"reward": 0, "style": 1}`: 0, `{"a": 1, "b": 0}`: 0.5, `{"passed": true}`: 1} {
		rewards, err := parseRewardJSON([]byte(text))
		require.NoError(t, err)
		assert.InDelta(t, want, rewards.value(), 0)
	}
	for _, text := range []string{"", "{}", "1", "null", `{"a": null}`, `{"a": "1"}`, `{"a": NaN}`, `{"a": 1e999}`, `{"a": 1}{}`} {
		_, err := parseRewardJSON([]byte(text))
		require.Error(t, err, text)
	}
	_, err := parseRewardJSON([]byte(`{"a long name, which a message would cut off": NaN}`))
	require.ErrorContains(t, err, "'N'")
}

func FuzzARewardCanAlwaysBeWritten(f *testing.F) {
	for _, text := range []string{"1", "0x1p-2", `{"a": 1.7e308, "b": -1.7e308, "c": true}`, "pids.events max 1"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		parseCounters(string(data))
		for _, parse := range []func([]byte) (Rewards, error){parseRewardText, parseRewardJSON} {
			if rewards, err := parse(data); err == nil {
				value := combine([]StepResult{{Rewards: rewards}, {Rewards: rewards}}, "").value()
				assert.False(t, math.IsNaN(value) || math.IsInf(value, 0))
			}
		}
	})
}

func TestEachPhaseGetsWhatBothItAndTheSandboxAllow(t *testing.T) {
	open, closed := networkSettings{Mode: public}, networkSettings{Mode: noNetwork}
	listed := networkSettings{allowlist, []string{"allowed.example", "refused.example"}}
	for _, c := range []struct {
		sandbox  jobs.NetworkPolicy
		phases   []networkSettings
		want     string
		narrowed bool
	}{
		{jobs.NetworkUnrestricted, []networkSettings{open, open}, `null`, false},
		{jobs.NetworkUnrestricted, []networkSettings{open, closed}, `{"policy":"allowlist","allowed_hosts":["*.*","0.0.0.0/0"]}`, true},
		{jobs.NetworkUnrestricted, []networkSettings{closed, open}, `{"policy":"none"}`, false},
		{jobs.NetworkAllowlist, []networkSettings{open}, `null`, true},
		{jobs.NetworkAllowlist, []networkSettings{listed}, `{"policy":"allowlist","allowed_hosts":["allowed.example"]}`, true},
		{jobs.NetworkNone, []networkSettings{listed}, `null`, true},
		{jobs.NetworkNone, []networkSettings{closed}, `null`, false},
	} {
		n := newNetwork(c.sandbox, c.phases, false)
		var applied []byte
		require.NoError(t, n.enter(c.phases[0], func(rules *jobs.Network) (err error) {
			if applied, err = json.Marshal(rules); strings.Contains(string(applied), "refused") {
				return &jobs.FieldError{Field: "network.allowed_hosts[1]"}
			}
			return err
		}))
		assert.Equal(t, []any{c.want, c.narrowed}, []any{string(applied), n.narrowed}, "%v", c)
	}
}

func TestTheSummaryCountsOnlyRewards(t *testing.T) {
	scored := func(reward float64) Result { return Result{Outcome: Scored, Reward: &reward} }
	broken := Result{Task: "broken", Outcome: BuildFailed, Error: "line 2:\nno"}
	s := summarize([]Result{scored(1), scored(0), scored(0.5), broken, broken, broken}, 2)
	assert.Equal(t, []any{3, 3, 0.5, map[int]float64{1: 0.25, 2: 1}}, []any{s.Tasks, s.Unscored, *s.MeanReward, s.PassAtK})
	assert.Contains(t, s.String(), "build_failed        3  (first: broken: line 2: no)")
	assert.Nil(t, summarize([]Result{broken}, 1).MeanReward)
}
