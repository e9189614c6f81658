package sandboxfusion

import (
	"fmt"
	"math"
	"path"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandq/sandq/jobs"
)

// killedCode is a shell's exit code for a program that was killed.
const killedCode = 137

type Response struct {
	Status        string            `json:"status" enum:"Success,Failed"`
	Message       string            `json:"message"`
	CompileResult *fusionPhase      `json:"compile_result"`
	RunResult     *fusionPhase      `json:"run_result"`
	Executor      *string           `json:"executor_pod_name"`
	Files         map[string][]byte `json:"files"`
}

type fusionPhase struct {
	_             struct{} `nullable:"true"`
	Status        string   `json:"status" enum:"Finished,TimeLimitExceeded"`
	ExecutionTime float64  `json:"execution_time"`
	ReturnCode    *int     `json:"return_code"`
	Stdout        string   `json:"stdout"`
	Stderr        string   `json:"stderr"`
}

// Answer words a program's verdict. Any other result is an error.
func (r *Request) Answer(result *jobs.Result) (Response, error) {
	response := Response{Status: "Failed", Files: map[string][]byte{}}
	if err := r.noVerdict(result); err != nil {
		return response, err
	}
	if result.Status == jobs.Succeeded {
		response.Status = "Success"
	}
	if result.Sandbox.Worker != "" {
		response.Executor = &result.Sandbox.Worker
	}
	if result.Status != jobs.CompileFailed {
		response.RunResult = phase(&result.Outcome, result.Timing.RunMS, result.Error)
	}
	if compiled := result.Compile; compiled != nil {
		outcome := compiled.Outcome
		if result.Status == jobs.CompileFailed && outcome.Status == jobs.Succeeded { // it made no program
			outcome.Status = jobs.CompileFailed
		}
		response.CompileResult = phase(&outcome, compiled.RunMS, result.Error)
	}
	for _, name := range r.FetchFiles {
		if data, found := result.File(path.Clean(name)); found {
			response.Files[name] = append([]byte{}, data...)
		}
	}
	return response, nil
}

func (r *Request) noVerdict(result *jobs.Result) error {
	switch {
	case result.Status == jobs.Rejected && isCallersFault(result.Rejection()):
		return result.Rejection()
	case !result.Status.IsVerdict():
		return huma.Error504GatewayTimeout(fmt.Sprintf("%s: %s", result.Status, result.Error))
	case r.Language == pytestLanguage && result.Stdout == "" && strings.HasSuffix(result.Stderr, ": No module named pytest\n"):
		return huma.Error504GatewayTimeout("the sandbox's image has no pytest")
	default:
		return nil
	}
}

// isCallersFault is false for what the operator must mend, such as an image with
// no compiler, and for a sandbox whose definition has just changed.
func isCallersFault(refusal *jobs.FieldError) bool {
	return refusal.Field == "files" || strings.HasPrefix(refusal.Reason, "unknown language") || strings.Contains(refusal.Reason, "cannot hold")
}

// phase shows a program that was stopped for memory or output as a killed one,
// with the reason in stderr, since the format has no status for those.
func phase(outcome *jobs.Outcome, runMS float64, why string) *fusionPhase {
	p := &fusionPhase{Status: "Finished", ExecutionTime: math.Round(runMS*1e3) / 1e6, ReturnCode: outcome.ExitCode, Stdout: outcome.Stdout, Stderr: outcome.Stderr}
	switch outcome.Status {
	case jobs.Succeeded, jobs.Failed:
	case jobs.TimedOut:
		p.Status, p.ReturnCode = "TimeLimitExceeded", nil
	default:
		p.ReturnCode, p.Stderr = new(killedCode), p.Stderr+"\nsandq: "+why+"\n"
	}
	return p
}
