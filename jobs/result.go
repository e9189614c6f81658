package jobs

import (
	"encoding/json"
	"errors"
	"strings"
	"unicode/utf8"
)

// Result is the one final answer to a job.
type Result struct {
	ID string `json:"id"`
	// Outcome is the program's; with tests, that of the first case that did
	// not succeed, or else of the first wrong answer, or else of the last case.
	Outcome
	// Started is false when the program certainly never ran.
	Started bool `json:"started"`
	// Error explains the status, in words meant for people.
	Error string `json:"error,omitempty"`
	// ErrorField is the field that a rejection is about, such as "budget.pids".
	ErrorField string `json:"error_field,omitempty"`

	// Files holds collected files that are UTF-8, and FilesBase64 the others.
	Files       map[string]string `json:"files,omitempty"`
	FilesBase64 map[string][]byte `json:"files_base64,omitempty"`

	// Compile is set for a language with a compiler.
	Compile *Compilation `json:"compile,omitempty"`
	// Tests has an entry for each case, or each test of a TestCode, that ran, in order.
	Tests []TestResult `json:"tests,omitempty"`
	// Passed is set for a job with tests: whether every case passed.
	Passed *bool `json:"passed,omitempty"`
	// Isolated is set for a job with TestCode: whether the code could not reach its tests.
	Isolated *bool `json:"isolated,omitempty"`

	// Value is the repr of a stateful job's last expression.
	Value *string `json:"value,omitempty"`
	// Figures are a stateful job's matplotlib figures, as PNG.
	Figures [][]byte `json:"figures,omitempty"`
	CellOutput
	// StateLost reports that the scope's earlier Python variables, or its whole
	// container, did not survive to the end of this job.
	StateLost bool `json:"state_lost,omitempty"`
	// Denials lists connections that the egress proxy refused during the job.
	Denials []Denial `json:"denials,omitempty"`

	Timing   Timing          `json:"timing"`
	Usage    Usage           `json:"usage"`
	Sandbox  Placement       `json:"sandbox"`
	Attempt  int             `json:"attempt"` // from 1
	Metadata json.RawMessage `json:"metadata,omitempty"`
}

// Outcome is how one process ended and what it wrote.
type Outcome struct {
	Status Status `json:"status"`
	// ExitCode is 128 plus the signal's number after a signal, as in a shell,
	// and nil when the program did not end by itself.
	ExitCode *int `json:"exit_code"`
	// Signal is a name such as "SIGSEGV".
	Signal string `json:"signal,omitempty"`
	// Stdout and Stderr have bytes that are not UTF-8 replaced; the exact
	// bytes are then in StdoutBase64 and StderrBase64.
	Stdout       string `json:"stdout"`
	Stderr       string `json:"stderr"`
	StdoutBase64 []byte `json:"stdout_base64,omitempty"`
	StderrBase64 []byte `json:"stderr_base64,omitempty"`
	// Truncated reports that some output was left out.
	Truncated bool `json:"truncated"`
}

// Compilation is the compiler's outcome.
type Compilation struct {
	Outcome
	RunMS float64 `json:"run_ms"`
	CPUMS float64 `json:"cpu_ms"`
	// Cached is true when another job's compilation was used. The times are then zero.
	Cached bool `json:"cached"`
}

// TestResult is one case's verdict. Only a case that did not pass keeps
// (the start of) its output.
type TestResult struct {
	// Name says which test of a TestCode this is.
	Name string `json:"name,omitempty"`
	Outcome
	Usage
	Passed bool    `json:"passed"`
	RunMS  float64 `json:"run_ms"`
	// Value is what a function returned: always with ReturnValues, and otherwise
	// if it is wrong and short.
	Value Value `json:"value,omitzero"`
	// Got is the repr of the value that a failed assert of a TestCode got.
	Got string `json:"got,omitempty"`
	// Message is what a checker, an interactor or a failed test said, or why the case has no output
	// to judge.
	Message string `json:"message,omitempty"`
	// Score is the points that a checker gave, if it gave any.
	Score *float64 `json:"score,omitempty"`
}

// Timing splits a job's time, in milliseconds.
type Timing struct {
	QueueMS   float64 `json:"queue_ms"`
	StartupMS float64 `json:"startup_ms"`
	RunMS     float64 `json:"run_ms"`
}

// Usage is what the program consumed.
type Usage struct {
	CPUMS       float64 `json:"cpu_ms"`
	MaxRSSBytes int64   `json:"max_rss_bytes"`
}

// Placement says where a job ran.
type Placement struct {
	Name      string `json:"name"`
	Worker    string `json:"worker,omitempty"`
	Container string `json:"container,omitempty"`
	// Image is the id of the container's image.
	Image string `json:"image,omitempty"`
	// Reused is true when an earlier job ran in the same container, or the session was restored.
	Reused bool `json:"reused"`
	// Restored is true when the session has started again from its saved files since its last result.
	// Its files are kept, and its processes and Python variables are gone.
	Restored bool `json:"restored,omitempty"`
}

// Denial is a connection that the egress proxy refused.
type Denial struct {
	Host   string `json:"host"` // with its port
	Reason string `json:"reason"`
}

// Chunk is a piece of live output.
type Chunk struct {
	Stream string `json:"stream"` // "stdout" or "stderr"
	Data   []byte `json:"data"`
}

// Unrun builds the result of a job that ended without a verdict.
func Unrun(job *Job, status Status, why string) Result {
	return Result{
		ID: job.ID, Outcome: Outcome{Status: status}, Error: why,
		Sandbox: Placement{Name: job.Sandbox}, Attempt: 1, Metadata: job.Metadata,
	}
}

// Reject is the result of a job that cannot run as it is written. A
// [*FieldError] in why gives the result its ErrorField.
func Reject(job *Job, why error) Result {
	result := Unrun(job, Rejected, why.Error())
	if blamed, ok := errors.AsType[*FieldError](why); ok {
		result.ErrorField = blamed.Field
	}
	return result
}

// Rejection is why the job was rejected, or nil if it was not.
func (r *Result) Rejection() *FieldError {
	if r.Status != Rejected {
		return nil
	}
	return &FieldError{Field: r.ErrorField, Reason: strings.TrimPrefix(r.Error, r.ErrorField+": ")}
}

// SetOutput stores both streams as text, and also as raw bytes if they are not valid UTF-8.
func (o *Outcome) SetOutput(stdout, stderr []byte) {
	o.Stdout, o.StdoutBase64 = asText(stdout)
	o.Stderr, o.StderrBase64 = asText(stderr)
}

// Output returns the exact bytes of both streams.
func (o *Outcome) Output() (stdout, stderr []byte) {
	return asBytes(o.Stdout, o.StdoutBase64), asBytes(o.Stderr, o.StderrBase64)
}

// File returns the exact bytes of a collected file.
func (r *Result) File(path string) (data []byte, found bool) {
	if text, found := r.Files[path]; found {
		return []byte(text), true
	}
	data, found = r.FilesBase64[path]
	return data, found
}

func asText(data []byte) (text string, exact []byte) {
	if utf8.Valid(data) {
		return string(data), nil
	}
	return strings.ToValidUTF8(string(data), "\uFFFD"), data
}

func asBytes(text string, exact []byte) []byte {
	if exact != nil {
		return exact
	}
	return []byte(text)
}
