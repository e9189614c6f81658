package task

import (
	"fmt"

	"github.com/sandq/sandq/jobs"
)

// resultFormat is the version of a [Result]'s fields, and of the rules by which a reward is given.
const resultFormat = 1

// Outcome is how an attempt ended. Only [Scored] has a reward.
type Outcome string

// The outcomes, in the order of a summary.
const (
	Scored Outcome = "scored"

	InvalidTask       Outcome = "invalid_task"
	Unsupported       Outcome = "unsupported"
	BuildFailed       Outcome = "build_failed"
	EnvironmentFailed Outcome = "environment_failed"
	VerifierTimedOut  Outcome = "verifier_timed_out"
	NoReward          Outcome = "no_reward"
	BadReward         Outcome = "bad_reward"
	Tampered          Outcome = "tampered"
	// Limit means that a limit which the task did not ask for may have cost the attempt its reward.
	Limit     Outcome = "limit"
	Error     Outcome = "error"
	Cancelled Outcome = "cancelled"
)

var outcomes = []Outcome{
	Scored, InvalidTask, Unsupported, BuildFailed, EnvironmentFailed, VerifierTimedOut, NoReward, BadReward, Tampered,
	Limit, Error, Cancelled,
}

// status tells a batch whether to keep the line, and whether running it again could help.
func (o Outcome) status() jobs.Status {
	switch o {
	case Scored:
		return jobs.Succeeded
	case InvalidTask, Unsupported:
		return jobs.Rejected
	case Cancelled:
		return jobs.Cancelled
	default:
		return jobs.Error
	}
}

// Result is an attempt's line in the results file.
type Result struct {
	Task string `json:"task"`
	// Attempt counts from 1.
	Attempt int      `json:"attempt"`
	Reward  *float64 `json:"reward"`
	Outcome Outcome  `json:"outcome"`
	Error   string   `json:"error,omitempty"`
	// Rewards has all that the verifier gave, by name.
	Rewards Rewards `json:"rewards,omitempty"`
	// Isolated is true if every verifier ran in a machine that the agent never had.
	Isolated bool         `json:"isolated"`
	Steps    []StepResult `json:"steps,omitempty"`
	Path     string       `json:"path"`
	Agent    string       `json:"agent"`
	Seconds  float64      `json:"seconds"`
	Format   int          `json:"format"`
}

// StepResult describes one turn of the agent, and its verification.
type StepResult struct {
	Name    string  `json:"name,omitempty"`
	Rewards Rewards `json:"rewards,omitempty"`
	// AgentExitCode is as a shell gives it, and nil if the agent ran nothing.
	AgentExitCode *int `json:"agent_exit_code,omitempty"`
	AgentTimedOut bool `json:"agent_timed_out,omitempty"`
	// These are the ends of their output.
	AgentOutput    string `json:"agent_output,omitempty"`
	VerifierOutput string `json:"verifier_output,omitempty"`
}

// failure is why an attempt has no reward. Any other error is a fault of ours.
type failure struct {
	outcome Outcome
	reason  string
}

func (f *failure) Error() string { return f.reason }

func fail(outcome Outcome, format string, args ...any) error {
	return &failure{outcome, fmt.Sprintf(format, args...)}
}
