package batch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/sandq/sandq/internal/admit"
	"github.com/sandq/sandq/jobs"
)

// plan is what the batch makes of one item before running anything.
type plan struct {
	// job is ready to submit, but for its id, which is still the caller's.
	job jobs.Job
	// rejection, if set, is why the job cannot run.
	rejection error
	// repeat is true when an earlier item had the same id and body.
	repeat bool

	sandbox *usedSandbox
	policy  *jobs.Policy
	// served is false if the sandbox had no worker, so that the policy may be out of date.
	served bool
	// session is the scope key of a session's or invocation's job, and opens
	// is true for the first of them.
	session string
	opens   bool
	tries   admit.Tries
	// These say which verdicts of earlier releases are not kept; see corrected.go.
	corrected, comparesIntegers bool
	doubted                     []jobs.Status
	// lineage is a hash of the job, chained with the earlier jobs of its family; see [planner.trace].
	lineage digest
}

// fingerprint is equal in two runs only if the job, its limits and its image are. The status is that of its line.
func (p *plan) fingerprint(status jobs.Status) digest {
	parts := []string{p.lineage.raw(), cmp.Or(p.policy.VerdictRevision, p.policy.Revision), p.policy.Image}
	if p.corrected {
		parts = append(parts, "corrected")
	}
	if p.comparesIntegers {
		parts = append(parts, "integers")
	}
	if slices.Contains(p.doubted, status) {
		parts = append(parts, string(status))
	}
	return digestOf(parts...)
}

// strictFingerprint covers the sandbox's whole definition. It matches results files of the first release.
func (p *plan) strictFingerprint() digest {
	return digestOf(p.lineage.raw(), p.policy.Revision, p.policy.Image)
}

// planner must see a batch's items in order.
type planner struct {
	key     uuid.UUID
	tracker *tracker
	// tracing asks for lineages, which only a results file needs.
	tracing bool
	// bodies has the body of each id, and lineages the last lineage of each family.
	bodies, lineages map[digest]digest
}

func newPlanner(key uuid.UUID, tracker *tracker, tracing bool) *planner {
	return &planner{
		key: key, tracker: tracker, tracing: tracing, bodies: map[digest]digest{}, lineages: map[digest]digest{},
	}
}

func (p *planner) plan(ctx context.Context, job jobs.Job, basis []byte, invalid error) (plan, error) {
	planned := plan{job: job, rejection: invalid}
	if invalid != nil {
		return planned, nil
	}
	var err error
	planned.sandbox, err = p.tracker.sandbox(ctx, cmp.Or(job.Sandbox, jobs.DefaultSandbox))
	if _, refused := errors.AsType[*jobs.FieldError](err); refused {
		planned.rejection = err
		return planned, nil
	} else if err != nil {
		return planned, err
	}
	p.prepare(&planned)
	if planned.rejection != nil || (job.ID == "" && !p.tracing) {
		return planned, nil
	}
	body, err := bodyOf(&job, basis)
	if err != nil {
		return planned, err
	}
	if job.ID != "" {
		p.checkID(&planned, body)
	}
	if p.tracing && planned.rejection == nil && !planned.repeat {
		p.trace(&planned, body)
	}
	return planned, nil
}

// prepare gives the job a batch's defaults and checks it against its sandbox.
func (p *planner) prepare(planned *plan) {
	planned.served = planned.sandbox.Slots() > 0
	job, policy := &planned.job, planned.sandbox.Policy()
	job.Priority = cmp.Or(job.Priority, jobs.PriorityLow)
	if job.Batch == "" {
		job.Batch = p.key.String()
	} else { // derived, so that jobs with different batch keys still share no container
		job.Batch = uuid.NewSHA1(p.key, []byte(job.Batch)).String()
	}
	// With no worker the policy is only a guess, so the few jobs queued meanwhile keep their default scope.
	trusted := planned.served || p.tracker.detached
	if trusted && job.Scope == "" && policy.Scope == jobs.ScopeExecution && policy.Allows(jobs.ScopeBatch) {
		job.Scope = jobs.ScopeBatch
	}
	resolved, err := policy.ResolveAhead(*job)
	if err != nil && !planned.served {
		err = job.Validate() // the worker that comes may grant more
	}
	if err == nil {
		err = job.Validate() // Resolve does not check a new job's id
	}
	planned.rejection, planned.policy = err, policy
	if p.tracing {
		planned.corrected, planned.comparesIntegers = corrected(job), comparesIntegers(job)
		planned.doubted = doubtedStatuses(job)
	}
	planned.tries.Describe(&resolved, policy)
	if resolved.Scope.KeepsState() {
		planned.session = resolved.ScopeKey()
	}
}

func (p *planner) checkID(planned *plan, body digest) {
	id := digestOf(planned.job.ID)
	switch earlier, found := p.bodies[id]; {
	case !found:
		p.bodies[id] = body
	case earlier == body:
		planned.repeat = true
	default:
		reason := fmt.Sprintf("%q belongs to an earlier job with another body", planned.job.ID)
		planned.rejection = &jobs.FieldError{Field: "id", Reason: reason}
	}
}

// trace sets the job's lineage by chaining its hash to the previous one of its family. A family
// is a session, whose jobs depend on those before them, or identical jobs with no id, which
// must each keep their own result.
func (p *planner) trace(planned *plan, body digest) {
	family := body
	if planned.session != "" {
		family = digestOf(planned.session)
	} else if planned.job.ID != "" {
		planned.lineage = body
		return
	}
	previous, found := p.lineages[family]
	planned.lineage, planned.opens = digestOf(previous.raw(), body.raw()), !found
	p.lineages[family] = planned.lineage
}

// bodyOf hashes the parsed job, so that reformatting its file changes nothing.
func bodyOf(job *jobs.Job, basis []byte) (digest, error) {
	hash := sha256.New()
	if basis != nil {
		hash.Write(basis)
	} else if err := json.NewEncoder(hash).Encode(job); err != nil {
		return digest{}, err
	}
	return digest(hash.Sum(nil)), nil
}

// label gives a result the caller's id, and a rejection its line.
func label(result *jobs.Result, id string, line int) {
	result.ID = id
	if id == "" {
		result.ID = uuid.NewString()
	}
	if result.Status == jobs.Rejected && line > 0 {
		result.Error = fmt.Sprintf("line %d: %s", line, result.Error)
	}
}
