package fleet

import (
	"time"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// WorkerState says whether a worker takes jobs.
type WorkerState string

// The states of a worker.
const (
	Ready    WorkerState = "ready"
	Unready  WorkerState = "unready"  // its engine does not answer
	Cordoned WorkerState = "cordoned" // it serves only the sessions that it has
	Draining WorkerState = "draining" // the same, while it hands them on and before it stops
)

// Worker is what a worker says of itself with each heartbeat.
type Worker struct {
	ID      string      `json:"id"`
	Host    string      `json:"host"`
	Version string      `json:"version"`
	State   WorkerState `json:"state"`
	// Problem is why the worker is unready.
	Problem         string       `json:"problem,omitempty"`
	Started         time.Time    `json:"started"`
	Slots           int          `json:"slots"`
	Busy            int          `json:"busy"`
	Scopes          int          `json:"scopes"`
	Finished        uint64       `json:"finished"`
	MemoryAllowance limits.Bytes `json:"memory_allowance_bytes"`
	MemoryPromised  limits.Bytes `json:"memory_promised_bytes"`
	Sandboxes       []string     `json:"sandboxes"`
	Engines         []Engine     `json:"engines"`
	// Room is how many more leased sessions it takes now, by sandbox.
	Room map[string]int `json:"room,omitempty"`
	// SessionLoad is the share of its room for sessions that they take, from 0 to 1.
	SessionLoad float64 `json:"session_load,omitzero"`
}

// The methods that take a worker out of service.
var (
	// Cordon has a worker take no new job or session, or with false take them again.
	Cordon = Method[bool, None]{"cordon"}
	// Drain does what SIGTERM does. With true, it answers only when the drain is over.
	Drain = Method[bool, Drained]{"drain"}
)

// Conflict is an [ErrConflict] that says why.
type Conflict string

func (why Conflict) Error() string { return string(why) }

// Is implements the interface of [errors.Is].
func (Conflict) Is(target error) bool { return target == ErrConflict }

// Drained says what became of a drained worker's leased sessions, and of its engines' snapshots.
type Drained struct {
	SessionsHandedOver int `json:"sessions_handed_over" doc:"Given to a worker on the same engine, with their processes."`
	SessionsMoved      int `json:"sessions_moved" doc:"Their files went to another engine."`
	SessionsLeft       int `json:"sessions_left" doc:"They wait on the engine for the next worker there."`
	SnapshotsMoved     int `json:"snapshots_moved" doc:"Copied to another engine. Built images count too."`
	SnapshotsLeft      int `json:"snapshots_left" doc:"No worker that takes jobs has them."`
}

// Engine is a container engine that a worker uses.
type Engine struct {
	// Product is, for example, "Docker", or "runc" for the oci engine.
	Product string       `json:"product"`
	ID      string       `json:"id"`
	Version string       `json:"version"`
	CPUs    int          `json:"cpus"`
	Memory  limits.Bytes `json:"memory_bytes"`
}

// Offer is a sandbox that a worker serves.
type Offer struct {
	Policy    jobs.Policy
	MaxScopes int
	// Engine is the key of the sandbox's engine, and FormerEngine what earlier releases took for that.
	Engine, FormerEngine string
}

// IsMachine reports whether the sandbox has profile machine.
func (o *Offer) IsMachine() bool { return o.Policy.Profile == jobs.ProfileMachine }

// Sandbox is what the fleet offers under one name.
type Sandbox struct {
	// Policy is that of the newest worker or, with no worker, the last one published. While
	// Published is false it is the built-in default.
	Policy    jobs.Policy
	Published bool
	// Workers counts those that serve it; Slots, the slots of those that take jobs.
	Workers, Slots int
}

// Capacity is the capacity that one worker offers for one sandbox.
type Capacity struct {
	// Slots is zero if the worker takes no new jobs.
	Slots     int `json:"slots"`
	MaxScopes int `json:"max_scopes"`
	// Engine is as in the worker's [Offer]. Machine is true for a sandbox of profile machine.
	Engine  string `json:"engine"`
	Machine bool   `json:"machine"`
}
