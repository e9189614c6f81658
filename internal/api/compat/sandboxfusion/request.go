package sandboxfusion

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/service"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const (
	// fusionBatch lets a tenant's requests share containers. No stored batch can have this id.
	fusionBatch                   = "sandq/run_code"
	fusionTimeout  limits.Seconds = 10
	pytestLanguage                = "pytest"
	pytestFile                    = "test_main.py"
	// leastMemory is the smallest budget in which a container starts.
	leastMemory = 24 * limits.MiB
)

type Request struct {
	Code           *string            `json:"code" nullable:"false"`
	Language       string             `json:"language" doc:"One of the sandbox's, or nodejs or pytest."`
	Stdin          *string            `json:"stdin,omitzero"`
	CompileTimeout limits.Seconds     `json:"compile_timeout,omitzero" default:"10"`
	RunTimeout     limits.Seconds     `json:"run_timeout,omitzero" default:"10"`
	MemoryMB       float64            `json:"memory_limit_MB,omitzero" doc:"Lowered to the sandbox's budget, which -1 also means."`
	Files          map[string]*string `json:"files,omitzero" doc:"Path to base64."`
	FetchFiles     []string           `json:"fetch_files,omitzero"`
}

// Parse is as lenient as SandboxFusion: it ignores unknown fields, and
// takes the halves of characters that a model's output sometimes has.
func Parse(body []byte) (request Request, _ error) {
	err := json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &request, jsontext.AllowInvalidUTF8(true))
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		location := slices.Collect(wrong.JSONPointer.Tokens())
		return request, invalid(fmt.Sprintf("%.100s", strings.Join(location, ".")), "has the wrong type or is out of range")
	} else if err != nil {
		return request, invalid("", "bad JSON: "+err.Error())
	}
	request.CompileTimeout, request.RunTimeout = cmp.Or(request.CompileTimeout, fusionTimeout), cmp.Or(request.RunTimeout, fusionTimeout)
	request.Language = strings.ToLower(request.Language)
	switch {
	case request.Code == nil:
		return request, invalid("code", "is required")
	case request.Language == "":
		return request, invalid("language", "is required")
	case request.CompileTimeout.Validate() != nil:
		return request, invalid("compile_timeout", "must be a positive number of seconds")
	case request.RunTimeout.Validate() != nil:
		return request, invalid("run_timeout", "must be a positive number of seconds")
	}
	return request, nil
}

// Fill gives the job all but its deadline.
func (r *Request) Fill(job *jobs.Job, policy *jobs.Policy) error {
	if r.RunTimeout >= policy.TimeoutSeconds { // the program could never use it up
		return invalid("run_timeout", fmt.Sprintf("must be less than the sandbox's timeout_seconds, %v", policy.TimeoutSeconds))
	}
	job.RunTimeoutSeconds, job.CompileTimeoutSeconds = r.RunTimeout, min(r.CompileTimeout, policy.TimeoutSeconds)
	if memory := r.MemoryMB * float64(limits.MiB); memory > 0 && memory < float64(policy.Budget.Memory) {
		job.Budget.Memory = max(limits.Bytes(memory), leastMemory)
	}
	if job.Scope = jobs.ScopeExecution; policy.Allows(jobs.ScopeBatch) {
		job.Scope, job.Batch = jobs.ScopeBatch, fusionBatch
	}
	if r.Stdin != nil {
		job.Stdin = *r.Stdin
	}
	switch r.Language {
	case pytestLanguage:
		job.Command = []string{"python3", "-m", "pytest", "-p", "no:cacheprovider", pytestFile}
		job.Files = map[string]string{pytestFile: *r.Code}
	case "nodejs":
		job.Code, job.Language = cmp.Or(*r.Code, "\n"), "javascript"
	default:
		job.Code, job.Language = cmp.Or(*r.Code, "\n"), r.Language
	}
	for _, name := range r.FetchFiles {
		job.Collect = append(job.Collect, service.LiteralGlob(name))
	}
	if err := r.fillFiles(job); err != nil {
		return err
	}
	err := job.Validate()
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok && refusal.Field == "collect" {
		refusal.Field = "fetch_files"
	}
	return err
}

func (r *Request) fillFiles(job *jobs.Job) error {
	job.FilesBase64 = make(map[string][]byte, len(r.Files))
	for name, encoded := range r.Files {
		if encoded == nil {
			continue
		}
		data, err := base64.StdEncoding.DecodeString(*encoded)
		if err != nil {
			return invalid("files", fmt.Sprintf("the content of %.100q is not base64", name))
		}
		job.FilesBase64[name] = data
	}
	return nil
}

func invalid(field, reason string) error { return &jobs.FieldError{Field: field, Reason: reason} }
