package sandbox

import (
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// Definition is one named sandbox, as the operator writes it in sandq.yaml.
// Start from [Default]: a zero field does not stand for its default.
type Definition struct {
	Name string `yaml:"-"`

	// Exactly one of Image and DockerPath is set.
	Image         string   `yaml:"image"`
	DockerPath    string   `yaml:"docker_path"`
	AllowedImages []string `yaml:"allowed_images"`
	BaseURL       string   `yaml:"base_url"`
	Runtime       string   `yaml:"runtime"`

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

	// Languages adds to, or replaces entries of, the built-in table.
	Languages map[string]Language `yaml:"languages"`
	// Preload lists Python modules to import before forking.
	Preload []string `yaml:"preload"`

	NetworkPolicy jobs.NetworkPolicy `yaml:"network_policy"`

	Metadata map[string]string `yaml:"metadata"`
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
