package sandbox

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/egress"
	"github.com/sandq/sandq/jobs"
)

// guardedVariables are never passed from the host into a container: model API keys belong in
// credentials, and sandq's own variables would let a job submit jobs.
var guardedVariables = []string{
	"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY",
	"AZURE_OPENAI_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "MISTRAL_API_KEY", "COHERE_API_KEY", "CO_API_KEY",
	"GROQ_API_KEY", "XAI_API_KEY", "DEEPSEEK_API_KEY", "OPENROUTER_API_KEY", "TOGETHER_API_KEY", "FIREWORKS_API_KEY",
	"PERPLEXITY_API_KEY", "HF_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "SANDQ_TOKEN", "SANDQ_REDIS",
}

// hostVariables reads env_allowlist from this process's environment.
func (d *Definition) hostVariables(logger *slog.Logger) (env []string) {
	for _, name := range d.EnvAllowlist {
		value, set := os.LookupEnv(name)
		holdsSecret := func(credential Credential) bool {
			secret := strings.TrimSpace(os.Getenv(credential.Env))
			return credential.Env == name || (secret != "" && strings.Contains(value, secret))
		}
		if slices.Contains(guardedVariables, strings.ToUpper(name)) || slices.ContainsFunc(d.Credentials, holdsSecret) {
			logger.Warn("env_allowlist names a secret, which is not passed in; jobs can use one through credentials",
				"variable", name)
		} else if set {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// egressPolicy reads the credentials from this process's environment.
func (d *Definition) egressPolicy() (*egress.Policy, error) {
	if d.NetworkPolicy == jobs.NetworkUnrestricted {
		return egress.Public(), nil
	}
	rules, err := d.egressRules()
	if err != nil {
		return nil, err
	}
	var roots []byte
	if d.Proxy.CAFile != "" {
		roots, err = os.ReadFile(d.Proxy.CAFile)
		if err != nil {
			return nil, fmt.Errorf("proxy.ca_file: %w", err)
		}
	}
	var secrets []egress.Secret
	for _, credential := range d.Credentials {
		secrets = append(secrets, egress.Secret{
			Name: credential.Env, Host: credential.Host, Value: os.Getenv(credential.Env),
		})
	}
	return egress.NewPolicy(rules, secrets, roots)
}
