package sandbox

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// faultOf changes a valid definition that has one service, and returns the key that is refused, if any.
func faultOf(t *testing.T, change func(d *Definition, s *Service)) string {
	t.Helper()
	d := Default("test")
	d.Services = []Service{{Name: "db", Image: "redis:7", Readiness: &Readiness{Command: []string{"true"}}}}
	change(&d, &d.Services[0])
	err := d.Validate()
	if err == nil {
		return ""
	}
	fault, typed := errors.AsType[*DefinitionError](err)
	require.True(t, typed, err)
	return fault.Key
}

func several[T any](n int, item func(name string) T) (list []T) {
	for i := range n {
		list = append(list, item(fmt.Sprint("n", i)))
	}
	return list
}

func TestEachLimitHoldsAtItsEdgeAndRefusesOnePast(t *testing.T) {
	same := func(name string) string { return name }
	long := func(n int) string { return strings.Repeat("a", n) }
	for _, test := range []struct {
		key      string
		at, past int
		set      func(d *Definition, s *Service, n int)
	}{
		{"services", 8, 9, func(d *Definition, _ *Service, n int) {
			d.Services = several(n, func(name string) Service { return Service{Name: name, Image: "redis"} })
		}},
		{"services[0].command", 64, 65, func(_ *Definition, s *Service, n int) { s.Command = several(n, same) }},
		{"services[0].command[0]", 8192, 8193, func(_ *Definition, s *Service, n int) { s.Command = []string{long(n)} }},
		{"services[0].environment", 64, 65, func(_ *Definition, s *Service, n int) {
			s.Environment = map[string]string{}
			several(n, func(name string) bool { s.Environment[name] = ""; return true })
		}},
		{"services[0].environment.A", 8192, 8193, func(_ *Definition, s *Service, n int) { s.Environment = map[string]string{"A": long(n)} }},
		{"services[0].ports", 32, 33, func(_ *Definition, s *Service, n int) { s.Ports = several(n, func(string) int { return 80 }) }},
		{"services[0].ports[0]", 1, 0, func(_ *Definition, s *Service, n int) { s.Ports = []int{n} }},
		{"services[0].ports[0]", 65535, 65536, func(_ *Definition, s *Service, n int) { s.Ports = []int{n} }},
		{"services[0].aliases", 16, 17, func(_ *Definition, s *Service, n int) { s.Aliases = several(n, same) }},
		{"services[0].name", 63, 64, func(_ *Definition, s *Service, n int) { s.Name = long(n) }},
		{"services[0].writable_paths", 16, 17, func(_ *Definition, s *Service, n int) {
			s.WritablePaths = several(n, func(name string) string { return "/" + name })
		}},
		{"services[0].readiness.command", 64, 65, func(_ *Definition, s *Service, n int) { s.Readiness.Command = several(n, same) }},
		{"services[0].readiness.retries", 1, 0, func(_ *Definition, s *Service, n int) { s.Readiness.Retries = &n }},
		{"services[0].readiness.retries", 100, 101, func(_ *Definition, s *Service, n int) { s.Readiness.Retries = &n }},
		{"services[0].readiness.start_period_seconds", 0, -1, func(_ *Definition, s *Service, n int) { s.Readiness.StartPeriodSeconds = limits.Seconds(n) }},
		{"services[0].budget.pids", 8, 7, func(_ *Definition, s *Service, n int) { s.Budget.PIDs = int64(n) }},
		{"home_bytes", 1 << 20, 1<<20 - 1, func(d *Definition, _ *Service, n int) { d.HomeBytes = limits.Bytes(n) }},
		{"max_output_bytes", 64 << 20, 64<<20 + 1, func(d *Definition, _ *Service, n int) { d.MaxOutputBytes = limits.Bytes(n) }},
		{"max_scopes", 1, 0, func(d *Definition, _ *Service, n int) { d.MaxScopes = n }},
		{"network.subnet_pool", 28, 29, func(d *Definition, _ *Service, n int) { d.Network.SubnetPool = fmt.Sprint("10.0.0.0/", n) }},
	} {
		assert.Empty(t, faultOf(t, func(d *Definition, s *Service) { test.set(d, s, test.at) }), test.key)
		assert.Equal(t, test.key, faultOf(t, func(d *Definition, s *Service) { test.set(d, s, test.past) }))
	}
}

func TestAWrongSettingIsRefusedByItsKey(t *testing.T) {
	allow := func(d *Definition, hosts ...string) { d.NetworkPolicy, d.AllowedHosts = jobs.NetworkAllowlist, hosts }
	for key, change := range map[string]func(d *Definition, s *Service){
		"docker_path":            func(d *Definition, _ *Service) { d.DockerPath = "." },
		"image":                  func(d *Definition, _ *Service) { d.Image = "Not An Image" },
		"engine":                 func(d *Definition, _ *Service) { d.Engine = "podman" },
		"cgroups":                func(d *Definition, _ *Service) { d.Engine, d.Cgroups = EngineDocker, "off" },
		"base_url":               func(d *Definition, _ *Service) { d.BaseURL = "/var/run/docker.sock" },
		"allowed_images[0]":      func(d *Definition, _ *Service) { d.AllowedImages = []string{"["} },
		"allowed_scopes":         func(d *Definition, _ *Service) { d.AllowedScopes = []jobs.Scope{jobs.ScopeBatch} },
		"budget.memory_bytes":    func(d *Definition, _ *Service) { d.Budget.Memory = 0 },
		"budget.cpu":             func(d *Definition, _ *Service) { d.Budget.CPU = math.NaN() },
		"env_allowlist[0]":       func(d *Definition, _ *Service) { d.EnvAllowlist = []string{"A=b"} },
		"workspace.path":         func(d *Definition, _ *Service) { d.Workspace = &Workspace{} },
		"languages.ruby.run":     func(d *Definition, _ *Service) { d.Languages = map[string]Language{"ruby": {File: "main.rb"}} },
		"network.internal":       func(d *Definition, _ *Service) { d.Network.Internal = new(false) },
		"allowed_hosts":          func(d *Definition, _ *Service) { d.AllowedHosts = []string{"example.com"} },
		"allowed_hosts[0]":       func(d *Definition, _ *Service) { allow(d, "https://example.com") },
		"credentials":            func(d *Definition, _ *Service) { d.Credentials = []Credential{{"KEY", "example.com"}} },
		"docker_options":         func(d *Definition, _ *Service) { d.Floor, d.DockerOptions = "off", map[string]any{"Privilege": true} },
		"user":                   func(d *Definition, _ *Service) { d.User = "app" },
		"services[0].name":       func(_ *Definition, s *Service) { s.Name = "Db" },
		"services[0].image":      func(_ *Definition, s *Service) { s.Image = "" },
		"services[0].aliases[0]": func(_ *Definition, s *Service) { s.Aliases = []string{"db"} },
		"credentials[0].host": func(d *Definition, _ *Service) {
			allow(d, "*.example.com")
			d.Credentials = []Credential{{"KEY", "example.com"}}
		},
		"services[0].readiness.interval_seconds": func(_ *Definition, s *Service) { s.Readiness.IntervalSeconds = new(limits.Seconds(math.Inf(1))) },
		"services[0].readiness.timeout_seconds":  func(_ *Definition, s *Service) { s.Readiness.TimeoutSeconds = new(limits.Seconds(0)) },
	} {
		assert.Equal(t, key, faultOf(t, change))
	}
}

func TestTheFloorRefusesUnlessItIsOff(t *testing.T) {
	for _, test := range []struct {
		key    string
		change func(d *Definition, s *Service)
	}{
		{"user", func(d *Definition, _ *Service) { d.User = "0" }},
		{"user", func(d *Definition, _ *Service) { d.User = "00:5" }},
		{"user", func(d *Definition, _ *Service) { d.User = "1000:0" }},
		{"services[0].user", func(_ *Definition, s *Service) { s.User = "0" }},
		{"writable_root", func(d *Definition, _ *Service) { d.WritableRoot = true }},
		{"cap_add", func(d *Definition, _ *Service) { d.CapAdd = []string{"NET_RAW"} }},
		{"docker_options", func(d *Definition, _ *Service) { d.DockerOptions = map[string]any{"Privileged": true} }},
		{"network.name", func(d *Definition, _ *Service) {
			d.NetworkPolicy, d.Network.Name, d.Services = jobs.NetworkUnrestricted, "host", nil
		}},
	} {
		assert.Equal(t, test.key, faultOf(t, test.change))
		assert.Empty(t, faultOf(t, func(d *Definition, s *Service) { d.Floor = "off"; test.change(d, s) }), test.key)
	}
}

func TestOnlyANetworkOrAWritableWorkspaceHasSideEffects(t *testing.T) {
	revisions := map[string]bool{}
	for _, test := range []struct {
		want   bool
		change func(d *Definition)
	}{
		{false, func(*Definition) {}},
		{false, func(d *Definition) { d.Services = []Service{{Name: "db"}} }},
		{false, func(d *Definition) { d.Workspace = &Workspace{ReadOnly: true} }},
		{true, func(d *Definition) { d.Workspace = &Workspace{} }},
		{true, func(d *Definition) { d.NetworkPolicy = jobs.NetworkAllowlist }},
	} {
		d := Default("test")
		test.change(&d)
		policy, err := d.policy("")
		require.NoError(t, err)
		assert.Equal(t, test.want, policy.SideEffects)
		revisions[policy.Revision] = true
	}
	assert.Len(t, revisions, 5)
}
