package sandbox

import (
	"cmp"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/supervisor"
)

// guardedVariables never go from the host into a container: model keys belong
// in credentials, and sandq's own would let a job submit jobs.
var guardedVariables = []string{
	"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY", "AZURE_OPENAI_API_KEY",
	"GEMINI_API_KEY", "GOOGLE_API_KEY", "MISTRAL_API_KEY", "COHERE_API_KEY", "CO_API_KEY", "GROQ_API_KEY", "XAI_API_KEY",
	"DEEPSEEK_API_KEY", "OPENROUTER_API_KEY", "TOGETHER_API_KEY", "FIREWORKS_API_KEY", "PERPLEXITY_API_KEY", "HF_TOKEN",
	"AWS_BEARER_TOKEN_BEDROCK", "SANDQ_TOKEN", "SANDQ_REDIS",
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
			logger.Warn("env_allowlist names a secret, which is not passed in; jobs can use one through credentials", "variable", name)
		} else if set {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// installerVariables send what a job installs to $HOME, where the next job of
// its session finds it: the root is read-only.
func installerVariables(image *image) []string {
	const prefix = supervisor.HomeFolder + "/.local"
	return []string{
		"PATH=" + prefix + "/bin:" + cmp.Or(image.path, "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
		"PIP_BREAK_SYSTEM_PACKAGES=1", "NPM_CONFIG_PREFIX=" + prefix,
	}
}

// lastWins drops each variable that a later one replaces.
func lastWins(env []string) []string {
	variables := map[string]string{}
	for _, assignment := range env {
		name, value, _ := strings.Cut(assignment, "=")
		variables[name] = value
	}
	return assignments(variables)
}
