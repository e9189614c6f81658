package score

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sandq/sandq/internal/eval"
	"github.com/sandq/sandq/internal/language/pyvalue"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

const maxCompletions = 4096

// Request is the body of a call.
type Request struct {
	Problem     jsontext.Value `json:"problem" doc:"A row in any format that sandq eval reads. It needs no id."`
	Completions completions    `json:"completions" doc:"Each is a model's reply, or a list of messages that ends with one."`
	Partial     bool           `json:"partial,omitzero" doc:"Reward the share of cases that pass."`
	Sandbox     string         `json:"sandbox,omitzero" doc:"By default the benchmark's runtime, if the server has no configuration, or else default."`
	Language    string         `json:"language,omitzero" doc:"For a problem that takes any language, and a reply that names none."`
	Timeout     limits.Seconds `json:"run_timeout_seconds,omitzero" doc:"Replaces the problem's limit for the program, or for each case."`
	Memory      limits.Bytes   `json:"memory_bytes,omitzero" doc:"Replaces the problem's limit."`
	AcceptImage bool           `json:"accept_image,omitzero" doc:"Count a failure that the image's Python or packages may explain."`
}

var fieldNames = []string{
	"problem", "completions", "partial", "sandbox", "language", "run_timeout_seconds", "memory_bytes", "accept_image",
}

type completions []jsontext.Value

// UnmarshalJSONFrom stops at the limit, so that a small body cannot expand into a huge list.
func (c *completions) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != '[' {
		return invalid("completions", "must be a list, even of one")
	}
	*c = completions{}
	_, err := decoder.ReadToken()
	for err == nil && decoder.PeekKind() != ']' {
		if len(*c) == maxCompletions {
			return invalid("completions", fmt.Sprintf("may have at most %d elements", maxCompletions))
		}
		var completion jsontext.Value
		completion, err = decoder.ReadValue()
		*c = append(*c, completion.Clone())
	}
	if err == nil {
		_, err = decoder.ReadToken()
	}
	return err
}

// parse accepts what Python's json module writes: NaN in a row, and lone surrogates in a model's reply.
func parse(body []byte) (*Request, *eval.Row, error) {
	request := &Request{}
	body = pyvalue.RespellAsValue(bytes.TrimPrefix(body, []byte("\uFEFF")))
	err := json.Unmarshal(body, request,
		jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), json.RejectUnknownMembers(true))
	if err != nil {
		return nil, nil, explain(err)
	}
	if err := request.validate(); err != nil {
		return nil, nil, err
	}
	row, err := eval.ParseRow(request.Problem)
	if err != nil {
		return nil, nil, invalid("problem", err.Error())
	}
	return request, row, nil
}

func (r *Request) validate() error {
	switch {
	case r.Problem.Kind() != '{':
		return invalid("problem", "must be an object: a row of a data set")
	case r.Completions == nil:
		return invalid("completions", "is required")
	case r.Timeout.Validate() != nil:
		return invalid("run_timeout_seconds", "must be a positive number of seconds")
	case len(r.Sandbox) > limits.MaxName:
		return invalid("sandbox", "is too long for a sandbox's name")
	}
	for i, completion := range r.Completions {
		if err := eval.CheckCompletion(completion); err != nil {
			return invalid(fmt.Sprintf("completions[%d]", i), err.Error())
		}
	}
	return nil
}

// fits refuses limits that the sandbox does not grant, which would leave every completion with no verdict.
func (r *Request) fits(policy *jobs.Policy) error {
	switch {
	case r.Timeout >= policy.TimeoutSeconds:
		return invalid("run_timeout_seconds",
			fmt.Sprintf("must be less than the sandbox's timeout_seconds, %v", policy.TimeoutSeconds))
	case r.Memory > policy.MaxMemory():
		return invalid("memory_bytes", fmt.Sprintf("is more than the sandbox grants, %v", policy.MaxMemory()))
	}
	return nil
}

func (r *Request) settings(sandbox string) eval.Settings {
	return eval.Settings{
		Sandbox: sandbox, AllCases: r.Partial, Language: r.Language, Timeout: r.Timeout, Memory: r.Memory,
	}
}

// explain names the field that a decoding error is about.
func explain(err error) error {
	if refusal, ok := errors.AsType[*jobs.FieldError](err); ok {
		return refusal
	}
	wrong, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return invalid("", fmt.Sprintf("bad JSON: %.300v", err))
	}
	field := fmt.Sprintf("%.100s", strings.Join(slices.Collect(wrong.JSONPointer.Tokens()), "."))
	switch {
	case errors.Is(err, json.ErrUnknownName):
		return invalid(field, "is not a field; "+text.Hint(field, fieldNames))
	case field == "":
		return invalid("", "must be an object with a problem and its completions")
	}
	return invalid(field, "has the wrong type or is out of range")
}

func invalid(field, reason string) error { return &jobs.FieldError{Field: field, Reason: reason} }
