package engine

import "context"

// Pod places a machine in a group that shares one network: a session's own, and one for each service that it brings.
// The first has the group's routes and its proxy. The fields are strings so that [Request] is comparable.
type Pod struct {
	// Hosts are the group's host names, separated by spaces.
	Hosts string `json:",omitzero"`
	// Services, on the first machine, is the session's list in JSON. Engines only keep it.
	Services string `json:",omitzero"`
	// Beside, on each other machine, is the first one's id, and Service is its own name.
	Beside, Service string `json:",omitzero"`
}

// PodFinder is an engine that starts machines beside others.
type PodFinder interface {
	// Beside lists the ids of the containers that were started beside one.
	Beside(ctx context.Context, id string) ([]string, error)
}
