package jobs

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/internal/text"
	"github.com/sandq/sandq/limits"
)

// Policy is the part of a sandbox's definition that callers may know: its defaults, which are also
// the most that a job may ask for. It holds no secret and no host path.
type Policy struct {
	Sandbox        string         `json:"sandbox"`
	Scope          Scope          `json:"scope"`
	AllowedScopes  []Scope        `json:"allowed_scopes,omitempty"` // empty: all
	AllowedImages  []string       `json:"allowed_images,omitempty"`
	TimeoutSeconds limits.Seconds `json:"timeout_seconds"`
	MaxOutputBytes limits.Bytes   `json:"max_output_bytes"`
	Budget         limits.Budget  `json:"budget"`
	NetworkPolicy  NetworkPolicy  `json:"network_policy"`
	Profile        Profile        `json:"profile,omitempty"`
	// MaxServices is how many machines a session may bring besides its own.
	MaxServices int `json:"max_services,omitempty"`
	// MemoryCeiling and OutputCeiling, if set, are what a job may ask for beyond
	// the defaults above.
	MemoryCeiling limits.Bytes `json:"memory_ceiling_bytes,omitzero"`
	OutputCeiling limits.Bytes `json:"output_ceiling_bytes,omitzero"`
	// SideEffects is true when a job can change something outside its
	// container, through a network or a writable workspace.
	SideEffects bool `json:"side_effects,omitempty"`
	// Image is the id of the sandbox's image, once a worker has it.
	Image string `json:"image,omitempty"`
	// Revision is a hash of the whole definition.
	Revision string `json:"revision,omitempty"`
	// VerdictRevision is a hash of the settings that can change a verdict.
	VerdictRevision string `json:"verdict_revision,omitempty"`
}

// DefaultPolicy is the policy of a sandbox that sets nothing.
func DefaultPolicy(sandbox string) Policy {
	return Policy{
		Sandbox: sandbox, Scope: ScopeExecution, TimeoutSeconds: 300, MaxOutputBytes: limits.MiB,
		Budget: limits.DefaultBudget(), NetworkPolicy: NetworkNone,
	}
}

// Allows reports whether a job may use the scope.
func (p *Policy) Allows(scope Scope) bool {
	return len(p.AllowedScopes) == 0 || slices.Contains(p.AllowedScopes, scope)
}

// AllowsImage reports whether a job may name the image. A name with no tag, and
// that name with the tag "latest", are the same image. Whether a built image is the
// tenant's, and lies on an image that is allowed, is for the worker to say.
func (p *Policy) AllowsImage(image string) bool {
	if imageinfo.SnapshotOf(image) != "" {
		return p.TakesBuiltImages()
	}
	alias := image + ":latest"
	if strings.ContainsAny(path.Base(image), ":@") {
		alias = strings.TrimSuffix(image, ":latest")
	}
	return slices.ContainsFunc(p.AllowedImages, func(pattern string) bool {
		return doublestar.MatchUnvalidated(pattern, image) || doublestar.MatchUnvalidated(pattern, alias)
	})
}

// TakesBuiltImages reports whether a job may name an image that its tenant has built.
func (p *Policy) TakesBuiltImages() bool {
	return p.Profile == ProfileMachine || len(p.AllowedImages) > 0
}

// MaxMemory is the largest memory budget that a job may ask for.
func (p *Policy) MaxMemory() limits.Bytes { return max(p.Budget.Memory, p.MemoryCeiling) }

// MaxOutput is the largest output cap that a job may ask for.
func (p *Policy) MaxOutput() limits.Bytes { return max(p.MaxOutputBytes, p.OutputCeiling) }

// Repeatable reports whether running a resolved job twice is harmless.
func (p *Policy) Repeatable(job *Job) bool { return !p.SideEffects && !job.Scope.KeepsState() }

// Resolve validates the job and returns it with its defaults filled in, or a [*FieldError] if it
// asks for more than the policy grants. The budget is not filled in, since its unset fields may
// have to come from the job's session.
func (p *Policy) Resolve(job Job) (Job, error) {
	job.Sandbox = cmp.Or(job.Sandbox, p.Sandbox)
	job.Scope = cmp.Or(job.Scope, p.Scope)
	job.Priority = cmp.Or(job.Priority, PriorityNormal)
	job.OnOutputLimit = cmp.Or(job.OnOutputLimit, OutputStop)
	job.TimeoutSeconds = cmp.Or(job.TimeoutSeconds, p.TimeoutSeconds)
	job.MaxOutputBytes = cmp.Or(job.MaxOutputBytes, p.MaxOutputBytes)
	if job.Code != "" {
		job.Language = cmp.Or(strings.ToLower(job.Language), defaultLanguage)
	}
	if err := job.Validate(); err != nil {
		return job, err
	}
	return job, cmp.Or(p.grant(&job), p.grantMachine(&job))
}

// ResolveAhead is Resolve for a caller that does not know the tenant's tags. It lets through an image that may be one.
func (p *Policy) ResolveAhead(job Job) (Job, error) {
	image := job.Image
	if image != "" && p.TakesBuiltImages() && !p.AllowsImage(image) && len(image) <= limits.MaxName {
		job.Image = imageinfo.Built("tag")
	}
	job, err := p.Resolve(job)
	job.Image = image
	return job, err
}

const pastTimeout = "%v is more than the sandbox's timeout_seconds, %v"

func (p *Policy) grant(job *Job) error {
	switch {
	case !p.Allows(job.Scope):
		return invalid("scope", "sandbox %q does not allow %q; %s", p.Sandbox, job.Scope, text.Hint("", p.AllowedScopes))
	case job.TimeoutSeconds > p.TimeoutSeconds:
		return invalid("timeout_seconds", "%v is more than the sandbox's %v", job.TimeoutSeconds, p.TimeoutSeconds)
	case job.CompileTimeoutSeconds > p.TimeoutSeconds:
		return invalid("compile_timeout_seconds", pastTimeout, job.CompileTimeoutSeconds, p.TimeoutSeconds)
	case job.TestsTimeoutSeconds > p.TimeoutSeconds:
		return invalid("tests_timeout_seconds", pastTimeout, job.TestsTimeoutSeconds, p.TimeoutSeconds)
	case job.NetworkPolicy != "" && job.NetworkPolicy != p.NetworkPolicy:
		return invalid("network_policy", "sandbox %q has %q, and a job may only restate it", p.Sandbox, p.NetworkPolicy)
	case job.Image != "" && !p.AllowsImage(job.Image):
		return invalid("image", "%q matches none of the allowed_images of sandbox %q", job.Image, p.Sandbox)
	}
	for i := range job.Tests {
		if err := p.grantRun(job.Tests[i].RunTimeoutSeconds, job.Tests[i].MaxOutputBytes); err != nil {
			return under("tests."+strconv.Itoa(i), err)
		}
	}
	ceiling := p.Budget
	ceiling.Memory = p.MaxMemory()
	return cmp.Or(
		p.grantRun(job.RunTimeoutSeconds, job.MaxOutputBytes), inBudget(job.Budget.Within(ceiling)),
		under("checker", p.grantChecker(job.Checker)), under("interactor", p.grantChecker(job.Interactor)),
	)
}

func (p *Policy) grantChecker(checker *Checker) error {
	if checker == nil {
		return nil
	}
	return p.grantRun(checker.RunTimeoutSeconds, 0)
}

// grantRun checks the limits of one run: the job's, a case's or a checker's.
func (p *Policy) grantRun(timeout limits.Seconds, output limits.Bytes) error {
	switch {
	case timeout > p.TimeoutSeconds:
		return invalid("run_timeout_seconds", pastTimeout, timeout, p.TimeoutSeconds)
	case output > p.MaxOutput():
		return invalid("max_output_bytes", "%v is more than the sandbox's %v", output, p.MaxOutput())
	}
	return nil
}
