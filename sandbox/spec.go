package sandbox

import (
	"github.com/sandq/sandq/internal/engine"
	"github.com/sandq/sandq/limits"
)

// spec converts a valid definition into the form that an engine takes, with defaults filled in.
func (d *Definition) spec() engine.Spec {
	pool, _ := d.Network.pool()
	image := engine.ImageSource{Image: d.Image, Folder: d.DockerPath, Args: d.BuildArgs}
	spec := engine.Spec{
		Name: d.Name, BaseURL: d.BaseURL, Runtime: d.Runtime, Machine: d.isMachine(), Image: image,
		CapsCPU:   d.Budget.CPU != 0 || d.CompileBudget.CPU != 0 || len(d.Services) > 0,
		HomeBytes: d.HomeBytes, ShmBytes: d.ShmBytes, Preload: d.Preload, Environment: d.Environment,
		Network: engine.Network{
			Policy: d.NetworkPolicy, Internal: valueOr(d.Network.Internal, true), SubnetPool: pool,
			Name: d.Network.Name,
		},
		Workspace: (*engine.Workspace)(d.Workspace),
		FloorOff:  d.Floor == floorOff, User: d.User, WritableRoot: d.WritableRoot, CapAdd: d.CapAdd,
		DockerOptions: d.DockerOptions, CgroupsOff: d.Cgroups == cgroupsOff,
	}
	for i := range d.Services {
		spec.Services = append(spec.Services, d.Services[i].spec())
	}
	return spec
}

func (s *Service) spec() engine.Service {
	spec := engine.Service{
		Name: s.Name, Image: engine.ImageSource{Image: s.Image, Folder: s.DockerPath},
		Command: s.Command, Environment: s.Environment, Ports: s.Ports, Aliases: s.Aliases,
		Budget: s.Budget.Or(limits.DefaultBudget()), User: s.User, WritablePaths: s.WritablePaths,
	}
	if r := s.Readiness; r != nil {
		spec.Readiness = &engine.Readiness{
			Command: r.Command, Retries: valueOr(r.Retries, 30), StartPeriod: r.StartPeriodSeconds.Duration(),
			Interval: valueOr(r.IntervalSeconds, 1).Duration(), Timeout: valueOr(r.TimeoutSeconds, 2).Duration(),
		}
	}
	return spec
}
