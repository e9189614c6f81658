package task

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// settings is task.toml. As in Harbor, a key that is not here is ignored.
type settings struct {
	Environment environmentSettings
	Agent       phaseSettings
	Verifier    verifierSettings
	Solution    struct{ Env map[string]string }
	Artifacts   []any
	Steps       []stepSettings
	Strategy    string `toml:"multi_step_reward_strategy"`
	// Agents is for a task that has several.
	Agents map[string]any
}

type environmentSettings struct {
	networkSettings
	Image         string          `toml:"docker_image"`
	BuildSeconds  *limits.Seconds `toml:"build_timeout_sec"`
	CPUs          float64
	MemoryMB      float64 `toml:"memory_mb"`
	StorageMB     float64 `toml:"storage_mb"`
	Memory        string
	Storage       string
	GPUs          int
	TPU           map[string]any
	OS            string
	Workdir       string
	Env           map[string]string
	Healthcheck   *healthcheck
	AllowInternet *bool `toml:"allow_internet"`
}

type networkSettings struct {
	Mode  string   `toml:"network_mode"`
	Hosts []string `toml:"allowed_hosts"`
}

// The values of network_mode.
const public, noNetwork, allowlist = "public", "no-network", "allowlist"

type phaseSettings struct {
	networkSettings
	Seconds *limits.Seconds `toml:"timeout_sec"`
	// User is a name or a number.
	User any
}

type verifierSettings struct {
	phaseSettings
	Env             map[string]string
	EnvironmentMode string `toml:"environment_mode"`
	Environment     *environmentSettings
	Collect         []collection
}

// collection is a command that saves state for the verifier, once the agent has ended.
type collection struct {
	Command, Service string
	Seconds          *limits.Seconds `toml:"timeout_sec"`
	User             any
}

type healthcheck struct {
	Command       string
	Interval      *limits.Seconds `toml:"interval_sec"`
	Timeout       *limits.Seconds `toml:"timeout_sec"`
	StartPeriod   limits.Seconds  `toml:"start_period_sec"`
	StartInterval *limits.Seconds `toml:"start_interval_sec"`
	Retries       *int
}

type stepSettings struct {
	Name        string
	Agent       phaseSettings
	Verifier    verifierSettings
	MinReward   any `toml:"min_reward"`
	Healthcheck *healthcheck
	Artifacts   []any
}

// artifact is a file or folder that is collected after the agent's turn.
type artifact struct {
	source, destination, service string
	exclude                      []string
}

func valueOr[T any](setting *T, fallback T) T {
	if setting == nil {
		return fallback
	}
	return *setting
}

// parseSettings returns settings that are valid, with the older keys turned into the newer.
func parseSettings(data []byte) (*settings, error) {
	s := &settings{}
	// TOML would keep a carriage return in a string of several lines, such as a command.
	err := toml.Unmarshal([]byte(strings.ReplaceAll(string(records.Text(data)), "\r\n", "\n")), s)
	if placed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := placed.Position()
		return nil, fmt.Errorf("line %d: %s", line, explainTOML(placed))
	} else if err != nil {
		return nil, err
	}
	s.Strategy = strings.ToLower(s.Strategy)
	err = cmp.Or(
		within("environment", s.Environment.normalize()), within("agent", s.Agent.normalize()),
		within("verifier", s.Verifier.normalize()), oneOf("multi_step_reward_strategy", s.Strategy, "mean", "final"),
	)
	for i := range s.Steps {
		err = cmp.Or(err, within("steps."+strconv.Itoa(i), s.Steps[i].normalize(s.Steps[:i])))
	}
	return s, err
}

// explainTOML leaves Go's types out of the library's message.
func explainTOML(err *toml.DecodeError) string {
	message := strings.TrimPrefix(err.Error(), "toml: ")
	if kind, _, found := strings.Cut(strings.TrimPrefix(message, "cannot decode TOML "), " into "); found {
		return "this key takes no " + kind
	}
	return message
}

func within(table string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s.%w", table, err)
}

func oneOf(key, value string, choices ...string) error {
	if value == "" || slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("%s: %.40q is not one of %s", key, value, strings.Join(choices, ", "))
}

func positive(key string, seconds *limits.Seconds) error {
	if seconds != nil && (*seconds == 0 || seconds.Validate() != nil) {
		return fmt.Errorf("%s: %v is not a number of seconds above zero", key, float64(*seconds))
	}
	return nil
}

func (e *environmentSettings) normalize() (err error) {
	if e.Mode == "" && !valueOr(e.AllowInternet, true) {
		e.Mode = noNetwork
	}
	e.Mode, e.OS = cmp.Or(e.Mode, public), strings.ToLower(e.OS)
	if e.MemoryMB, err = megabytes("memory", e.Memory, e.MemoryMB); err != nil {
		return err
	}
	if e.StorageMB, err = megabytes("storage", e.Storage, e.StorageMB); err != nil {
		return err
	}
	if !(e.CPUs >= 0 && e.CPUs < 1e6) {
		return fmt.Errorf("cpus: %v is not a number of cores", e.CPUs)
	}
	if e.Workdir != "" && !path.IsAbs(e.Workdir) {
		return fmt.Errorf("workdir: %.80q is not an absolute path", e.Workdir)
	}
	return cmp.Or(
		e.networkSettings.normalize(), positive("build_timeout_sec", e.BuildSeconds),
		within("healthcheck", e.Healthcheck.validate()),
	)
}

// megabytes reads an older key, such as memory = "2G", or else checks the newer.
func megabytes(key, older string, newer float64) (float64, error) {
	const largest = 1 << 40
	if !(newer >= 0 && newer < largest) {
		return 0, fmt.Errorf("%s_mb: %v is not a size", key, newer)
	}
	if older == "" {
		return newer, nil
	}
	written := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(older)), "B"), "I")
	digits := strings.TrimRight(written, "KMGT")
	unit := map[string]float64{"K": 1.0 / 1024, "M": 1, "G": 1 << 10, "T": 1 << 20}[written[len(digits):]]
	number, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	switch size := math.Floor(number * unit); {
	case err != nil || !(size > 0 && size < largest):
		return 0, fmt.Errorf(`%s: %.40q is not a size such as "2G"`, key, older)
	case newer != 0 && newer != size:
		return 0, fmt.Errorf("%s: %.40q is not the %v of %[1]s_mb", key, older, newer)
	default:
		return size, nil
	}
}

// budget is what the task asks for.
func (e *environmentSettings) budget() limits.Budget {
	return limits.Budget{
		CPU: e.CPUs, Memory: limits.Bytes(e.MemoryMB) * limits.MiB, Disk: limits.Bytes(e.StorageMB) * limits.MiB,
	}
}

// lacking names what the environment needs and no machine has.
func (e *environmentSettings) lacking() error {
	switch {
	case e == nil:
	case e.GPUs > 0 || e.TPU != nil:
		return fail(Unsupported, "the task needs a GPU or a TPU")
	case e.OS != "" && e.OS != "linux":
		return fail(Unsupported, "the task needs the system %.40q", e.OS)
	}
	return nil
}

func (n *networkSettings) normalize() error {
	n.Mode = strings.ToLower(n.Mode)
	if len(n.Hosts) > 0 && n.Mode != allowlist {
		return errors.New(`allowed_hosts: needs network_mode = "allowlist"`)
	}
	if len(n.Hosts) > 0 {
		if err := (&jobs.Network{Policy: jobs.NetworkAllowlist, AllowedHosts: n.Hosts}).Validate(); err != nil {
			return err
		}
	}
	return oneOf("network_mode", n.Mode, public, noNetwork, allowlist)
}

func (n networkSettings) or(fallback networkSettings) networkSettings {
	if n.Mode == "" {
		return fallback
	}
	return n
}

func (p *phaseSettings) normalize() error {
	return cmp.Or(p.networkSettings.normalize(), positive("timeout_sec", p.Seconds), validUser(p.User))
}

func (p phaseSettings) or(fallback phaseSettings) phaseSettings {
	p.networkSettings, p.Seconds = p.networkSettings.or(fallback.networkSettings), cmp.Or(p.Seconds, fallback.Seconds)
	if p.User == nil {
		p.User = fallback.User
	}
	return p
}

func validUser(user any) error {
	switch user.(type) {
	case nil, string, int64:
		return nil
	}
	return errors.New("user: must be a name or a number")
}

func userOf(user any) string {
	if user == nil {
		return ""
	}
	return fmt.Sprint(user)
}

func (v *verifierSettings) normalize() error {
	v.EnvironmentMode = strings.ToLower(v.EnvironmentMode)
	err := cmp.Or(v.phaseSettings.normalize(), oneOf("environment_mode", v.EnvironmentMode, "shared", "separate"))
	if v.Environment != nil && v.EnvironmentMode == "shared" {
		return errors.New(`environment: needs environment_mode = "separate"`)
	} else if v.Environment != nil {
		v.EnvironmentMode = "separate"
		err = cmp.Or(err, within("environment", v.Environment.normalize()))
	}
	for _, c := range v.Collect {
		if c.Command == "" {
			return errors.New("collect.command: is required")
		}
		err = cmp.Or(err, within("collect", cmp.Or(positive("timeout_sec", c.Seconds), validUser(c.User))))
	}
	return err
}

func (h *healthcheck) validate() error {
	switch {
	case h == nil:
		return nil
	case h.Command == "":
		return errors.New("command: is required")
	}
	if err := cmp.Or(
		valueOr(h.Interval, 0).Validate(), valueOr(h.StartInterval, 0).Validate(), h.StartPeriod.Validate(),
	); err != nil {
		return fmt.Errorf("interval_sec, start_interval_sec or start_period_sec: %w", err)
	}
	return positive("timeout_sec", h.Timeout)
}

func (s *stepSettings) normalize(earlier []stepSettings) error {
	if s.Name == "" || s.Name == "." || s.Name == ".." || strings.ContainsAny(s.Name, "/\\\x00") {
		return fmt.Errorf("name: %.80q is not the name of a folder", s.Name)
	}
	if slices.ContainsFunc(earlier, func(other stepSettings) bool { return strings.EqualFold(other.Name, s.Name) }) {
		return fmt.Errorf("name: %.80q is taken", s.Name)
	}
	return cmp.Or(
		within("agent", s.Agent.normalize()), within("verifier", s.Verifier.normalize()),
		within("healthcheck", s.Healthcheck.validate()),
	)
}

// parseMinimum reads min_reward: a number, or a table of them.
func parseMinimum(written any) (map[string]float64, error) {
	table, isTable := written.(map[string]any)
	if written == nil {
		return nil, nil
	} else if !isTable {
		table = map[string]any{mainReward: written}
	}
	least := map[string]float64{}
	for name, value := range table {
		switch number := value.(type) {
		case int64:
			least[name] = float64(number)
		case float64:
			least[name] = number
		default:
			return nil, errors.New("min_reward: must be a number, or a table of numbers")
		}
	}
	return least, nil
}

// parseArtifacts reads a list of paths and tables.
func parseArtifacts(written []any) (artifacts []artifact, _ error) {
	for _, entry := range written {
		var a artifact
		a.source, _ = entry.(string)
		if table, ok := entry.(map[string]any); ok {
			a.source, _ = table["source"].(string)
			a.destination, _ = table["destination"].(string)
			a.service, _ = table["service"].(string)
			patterns, _ := table["exclude"].([]any)
			for _, pattern := range patterns {
				a.exclude = append(a.exclude, fmt.Sprint(pattern))
			}
		}
		if a.source == "" || slices.Contains(strings.Split(a.source+"/"+a.destination, "/"), "..") {
			return nil, fmt.Errorf(`artifacts: %.80q needs a source, and no ".." in its paths`, fmt.Sprint(entry))
		}
		artifacts = append(artifacts, a)
	}
	return artifacts, nil
}
