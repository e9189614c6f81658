package sandbox

import (
	"cmp"
	"fmt"

	"github.com/sandq/sandq/jobs"
)

func (d *Definition) isMachine() bool { return d.Profile == jobs.ProfileMachine }

func (d *Definition) validateProfile() error {
	const noDisk = "only the budget of a sandbox with profile: machine has a disk"
	err := cmp.Or(
		demand(d.Profile == "" || d.isMachine(), "profile", "%.80q is unknown; the only profile is %q", d.Profile, jobs.ProfileMachine),
		demand(d.Budget.Disk == 0 || d.isMachine(), "budget.disk_bytes", noDisk),
		demand(d.CompileBudget.Disk == 0, "compile_budget.disk_bytes", noDisk),
		demand(valueOr(d.MaxServices, 0) == 0 || d.hasRoomForPods(), "max_services",
			"needs profile: machine, and a sandbox that has no services and names no network"),
		demand(d.maxServices() >= 0 && d.maxServices() <= jobs.MaxServices, "max_services",
			"must be from 0 to %d", jobs.MaxServices),
	)
	for i := range d.Services {
		err = cmp.Or(err, demand(d.Services[i].Budget.Disk == 0, fmt.Sprintf("services[%d].budget.disk_bytes", i), noDisk))
	}
	if err != nil || !d.isMachine() {
		return err
	}
	return cmp.Or(
		demand(d.Budget.Disk != 0, "budget.disk_bytes", "must be above zero"),
		demand(len(d.Preload) == 0, "preload", "a machine starts the image's own Python for each job, so it cannot preload"),
		demand(d.HomeBytes == 0, "home_bytes", "a machine's home is on its disk: set budget.disk_bytes"),
		d.aboveFloor(d.Workspace == nil || d.Workspace.ReadOnly, "workspace", "a host folder in which a machine's root can write"),
	)
}
