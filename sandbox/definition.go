package sandbox

import (
	"path/filepath"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Definition is one named sandbox, as the operator writes it in sandq.yaml.
// Start from [Default]: a zero field does not stand for its default.
type Definition struct {
	Name string `yaml:"-"`

	// Profile is empty, or [jobs.ProfileMachine]; for that, start from [DefaultMachine].
	Profile jobs.Profile `yaml:"profile" json:",omitzero"`

	// Exactly one of Image and DockerPath is set.
	Image      string `yaml:"image"`
	DockerPath string `yaml:"docker_path"`
	// BuildArgs are the build arguments of DockerPath.
	BuildArgs map[string]string `yaml:"build_args"`
	// AllowedImages are the patterns from which a job may pick its image.
	AllowedImages []string `yaml:"allowed_images"`
	// Engine is [EngineDocker] or [EngineOCI]; empty means that of the [Host].
	Engine string `yaml:"engine" json:",omitzero"`
	// BaseURL is Docker's address; empty means the one that the docker CLI would use.
	BaseURL string `yaml:"base_url"`
	// Runtime is an OCI runtime that the engine knows, such as "runsc".
	Runtime string `yaml:"runtime"`
	// Cgroups is "on" or "off"; empty means that of the [Host]. Off is for the oci engine on a host
	// that gives this user no cgroup: the kernel then enforces no limit on memory or CPU.
	Cgroups string `yaml:"cgroups" json:",omitzero"`

	Scope         jobs.Scope     `yaml:"scope"`
	AllowedScopes []jobs.Scope   `yaml:"allowed_scopes"`
	MaxScopes     int            `yaml:"max_scopes"`
	IdleSeconds   limits.Seconds `yaml:"idle_seconds"`
	// Spares is how many containers are started ahead of need; nil means one
	// for each slot.
	Spares *int `yaml:"spares"`

	TimeoutSeconds limits.Seconds `yaml:"timeout_seconds"`
	MaxOutputBytes limits.Bytes   `yaml:"max_output_bytes"`
	Budget         limits.Budget  `yaml:"budget"`
	CompileBudget  limits.Budget  `yaml:"compile_budget"`
	// MemoryCeiling and OutputCeiling let a job ask for more than Budget.Memory and MaxOutputBytes.
	// They only decide which jobs are rejected, so they are left out of the revision hashes.
	MemoryCeiling limits.Bytes `yaml:"memory_ceiling_bytes" json:"-"`
	OutputCeiling limits.Bytes `yaml:"output_ceiling_bytes" json:"-"`
	// HomeBytes and ShmBytes size $HOME and /dev/shm; zero means the same size as /tmp.
	HomeBytes limits.Bytes `yaml:"home_bytes"`
	ShmBytes  limits.Bytes `yaml:"shm_bytes"`

	// Languages adds to, or replaces entries of, the built-in table.
	Languages map[string]Language `yaml:"languages"`
	// Preload lists Python modules to import before forking.
	Preload []string `yaml:"preload"`

	NetworkPolicy jobs.NetworkPolicy `yaml:"network_policy"`
	// AllowedHosts, Credentials and Proxy belong to the allowlist policy.
	AllowedHosts []string     `yaml:"allowed_hosts"`
	Credentials  []Credential `yaml:"credentials"`
	Proxy        Proxy        `yaml:"proxy"`

	Network   Network    `yaml:"network"`
	Services  []Service  `yaml:"services"`
	Workspace *Workspace `yaml:"workspace"`
	// MaxServices is how many machines a session may bring besides its own; nil means 8. It only rejects
	// jobs, so it is left out of the revision hashes.
	MaxServices *int `yaml:"max_services" json:"-"`

	// Environment is set for every job. EnvAllowlist names variables whose
	// values are taken from the worker's own environment.
	Environment  map[string]string `yaml:"environment"`
	EnvAllowlist []string          `yaml:"env_allowlist"`

	// Floor is the security floor: the minimum isolation that is enforced. Unless it is "off",
	// validation rejects a root User, Network.Name, WritableRoot, CapAdd and DockerOptions.
	Floor string `yaml:"floor"`
	// User is "uid" or "uid:gid", in numbers; empty picks one that is not root.
	// A machine's may be a name, and empty means the image's.
	User         string   `yaml:"user"`
	WritableRoot bool     `yaml:"writable_root"`
	CapAdd       []string `yaml:"cap_add"`
	// DockerOptions sets fields of the Engine API's HostConfig, by their names there.
	DockerOptions map[string]any `yaml:"docker_options"`

	Metadata map[string]string `yaml:"metadata"`
}

// Network describes the bridge that a scope shares with its services.
type Network struct {
	// Internal, the default, blocks the services' outbound traffic.
	Internal *bool `yaml:"internal"`
	// SubnetPool is the IPv4 range from which each bridge takes a /28; empty
	// means 10.213.0.0/16.
	SubnetPool string `yaml:"subnet_pool"`
	// Name joins an existing network, or "host", instead of a private one.
	Name string `yaml:"name"`
}

// Workspace is a host folder that is mounted at /workspace.
type Workspace struct {
	Path     string `yaml:"path"`
	ReadOnly bool   `yaml:"read_only"`
	// PerScope gives each scope a subfolder of its own.
	PerScope bool `yaml:"per_scope"`
}

// Credential is a secret that jobs may use but never see: they get a
// placeholder in Env, which the proxy replaces in HTTPS requests to Host.
type Credential struct {
	Env  string `yaml:"env"`
	Host string `yaml:"host"`
}

// Proxy describes the egress proxy, for a sandbox with the allowlist policy.
type Proxy struct {
	// Image is ignored: the proxy runs in the worker. Files that set it still load.
	Image string `yaml:"image"`
	// CAFile holds more root certificates, for the proxy and for jobs.
	CAFile string `yaml:"ca_file"`
}

// Service is a sidecar container, such as a database, that is started and removed with a scope.
type Service struct {
	Name string `yaml:"name"`
	// Exactly one of Image and DockerPath is set.
	Image      string `yaml:"image"`
	DockerPath string `yaml:"docker_path"`
	// Command replaces the image's CMD; its ENTRYPOINT stays.
	Command     []string          `yaml:"command"`
	Environment map[string]string `yaml:"environment"`
	// Ports are exposed to the scope, and never published.
	Ports   []int    `yaml:"ports"`
	Aliases []string `yaml:"aliases"`
	// Budget's zero fields take the values of [limits.DefaultBudget].
	Budget limits.Budget `yaml:"budget"`
	// User is "uid" or "uid:gid"; empty picks one of the image's that is not root.
	User string `yaml:"user"`
	// WritablePaths get a tmpfs each, as the image's volumes do.
	WritablePaths []string   `yaml:"writable_paths"`
	Readiness     *Readiness `yaml:"readiness"`
}

// Readiness is a command, run in a service, that succeeds once it is ready.
type Readiness struct {
	Command         []string        `yaml:"command"`
	IntervalSeconds *limits.Seconds `yaml:"interval_seconds"` // nil means 1
	TimeoutSeconds  *limits.Seconds `yaml:"timeout_seconds"`  // nil means 2
	Retries         *int            `yaml:"retries"`          // nil means 30
	// StartPeriodSeconds is how long failures do not count against Retries.
	StartPeriodSeconds limits.Seconds `yaml:"start_period_seconds"`
}

// Default is the sandbox that an operator gets by setting nothing.
func Default(name string) Definition {
	policy := jobs.DefaultPolicy(name)
	return Definition{
		Name: name, Image: "python:3.13-slim",
		Scope: policy.Scope, MaxScopes: 8, IdleSeconds: 3600,
		TimeoutSeconds: policy.TimeoutSeconds, MaxOutputBytes: policy.MaxOutputBytes,
		Budget: policy.Budget, CompileBudget: limits.DefaultCompileBudget(),
		NetworkPolicy: policy.NetworkPolicy,
	}
}

// DefaultMachine is the sandbox that an operator gets by setting only profile: machine.
func DefaultMachine(name string) Definition {
	d := Default(name)
	d.Profile, d.Budget, d.MaxScopes = jobs.ProfileMachine, limits.DefaultMachineBudget(), 128
	return d
}

// ResolvePaths makes the definition's relative host paths relative to folder,
// which is usually that of the file that it came from.
func (d *Definition) ResolvePaths(folder string) {
	paths := []*string{&d.DockerPath, &d.Proxy.CAFile}
	if d.Workspace != nil {
		paths = append(paths, &d.Workspace.Path)
	}
	for i := range d.Services {
		paths = append(paths, &d.Services[i].DockerPath)
	}
	for _, path := range paths {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(folder, *path)
		}
	}
}

// valueOr reads an optional setting.
func valueOr[T any](setting *T, fallback T) T {
	if setting == nil {
		return fallback
	}
	return *setting
}
