package jobs

import (
	"regexp"
	"strconv"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/limits"
)

// Profile says what kind of container a sandbox's jobs get. The zero value is
// the locked-down one.
type Profile string

// ProfileMachine is the image as it was built: its user, folder and variables, on a writable root.
const ProfileMachine Profile = "machine"

var userAndGroup = regexp.MustCompile(`^[^:\s/]+(:[^:\s/]+)?$`)

// validatePlace checks cwd, user and merge_output.
func (j *Job) validatePlace() error {
	switch {
	case len(j.Cwd) > maxPath || !isText(j.Cwd):
		return invalid("cwd", "%.40q is not a path of at most %d bytes", j.Cwd, maxPath)
	case j.User != "" && (len(j.User) > limits.MaxName || !isText(j.User) || !userAndGroup.MatchString(j.User)):
		return invalid("user", `%.40q is not a name or a number, with or without ":group"`, j.User)
	case j.Stateful && j.User != "":
		return invalid("user", "cannot go with stateful: the interpreter runs as the image's user")
	case j.MergeOutput && (j.Function != "" || j.Interactor != nil):
		return invalid("merge_output", "cannot go with function or interactor, which have stdout to themselves")
	}
	return nil
}

// grantMachine rejects fields that need profile: machine, if the sandbox has another profile.
func (p *Policy) grantMachine(job *Job) error {
	field := ""
	switch {
	case p.Profile == ProfileMachine && job.Lease != nil:
		return p.grantServices(job.Lease.Services)
	case p.Profile == ProfileMachine:
		return nil
	case job.User != "":
		field = "user"
	case job.Budget.Disk != 0:
		field = "budget.disk_bytes"
	case job.Lease != nil && job.Lease.Snapshot != "":
		field = "lease.snapshot"
	case job.Lease != nil && len(job.Lease.Services) > 0:
		field = "lease.services"
	default:
		return nil
	}
	return invalid(field, "needs a sandbox with profile: machine, which %q is not", p.Sandbox)
}

// grantServices holds each service to what the sandbox grants a session.
func (p *Policy) grantServices(services []Service) error {
	ceiling := p.Budget
	ceiling.Memory = p.MaxMemory()
	for i := range services {
		service, field := &services[i], "lease.services."+strconv.Itoa(i)
		if service.Image != "" && imageinfo.SnapshotOf(service.Image) == "" && !p.AllowsImage(service.Image) {
			return invalid(field+".image", "%q matches none of the allowed_images of sandbox %q", service.Image, p.Sandbox)
		}
		if err := inBudget(service.Budget.Within(ceiling)); err != nil {
			return under(field, err)
		}
	}
	if !p.AllowsServices(services) {
		return invalid("lease.services", "sandbox %q has max_services %d", p.Sandbox, p.MaxServices)
	}
	return nil
}

// AllowsServices reports whether a session may have so many machines.
func (p *Policy) AllowsServices(services []Service) bool {
	machines := 0
	for i := range services {
		if !services[i].Main {
			machines++
		}
	}
	return p.Profile == ProfileMachine && machines <= p.MaxServices
}
