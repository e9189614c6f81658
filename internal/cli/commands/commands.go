// Package commands lists the commands of each program. sandq has them all;
// enqueue and worker each have a part, under the names of the first release.
package commands

import (
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/cli/evalcmd"
	"github.com/sandq/sandq/internal/cli/fleetcmd"
	"github.com/sandq/sandq/internal/cli/jobcmd"
	"github.com/sandq/sandq/internal/cli/sessioncmd"
	"github.com/sandq/sandq/internal/cli/taskcmd"
)

// Sandq is the program sandq.
type Sandq struct {
	Up fleetcmd.Up `cmd:"" help:"Start a local Redis, a worker and the server."`
	Enqueue
	Worker fleetcmd.Worker `cmd:"" help:"Take jobs from Redis and run them in containers."`
	Engine
	Docker sessioncmd.Docker `cmd:"" help:"Stand in for docker run, exec and stop, on the fleet."`

	Completion cli.Completion     `cmd:"" help:"Print the line that sets up completion in a shell."`
	Version    cli.VersionCommand `cmd:"" help:"Print the version, and what it was built from."`
}

// Enqueue is the program enqueue: the commands that submit and follow work.
type Enqueue struct {
	Run   jobcmd.Run      `cmd:"" help:"Run one program, passing on its output and exit code."`
	Batch jobcmd.Batch    `cmd:"" help:"Run a file of jobs, and write their results in order."`
	Eval  evalcmd.Command `cmd:"" help:"Score model samples against a problem set: pass@k."`
	Task  taskcmd.Command `cmd:"" help:"Run agent tasks in Harbor's format, and score them."`
	Serve fleetcmd.Serve  `cmd:"" help:"Serve the HTTP API and the dashboard."`
	MCP   fleetcmd.MCP    `cmd:"" name:"mcp" help:"Serve a sandbox to a model over MCP, on stdin and stdout."`

	Status  jobcmd.Status  `cmd:"" help:"Show the progress of a batch or job."`
	Results jobcmd.Results `cmd:"" help:"Write the results of a detached batch or job."`
	Cancel  jobcmd.Cancel  `cmd:"" help:"Cancel a batch or job."`

	Images fleetcmd.Images `cmd:"" help:"List the images that jobs may name, or pull them ahead."`

	Workers   fleetcmd.Workers     `cmd:"" help:"List, cordon or drain workers."`
	Queues    fleetcmd.Queues      `cmd:"" help:"Show each sandbox's backlog."`
	Usage     fleetcmd.Usage       `cmd:"" help:"Show what each tenant has used, and what it stores."`
	Sessions  sessioncmd.Sessions  `cmd:"" help:"List, create, extend, snapshot or close sessions."`
	Snapshots sessioncmd.Snapshots `cmd:"" help:"List or delete snapshots of sessions."`

	Shell     sessioncmd.Shell     `cmd:"" help:"Open a terminal in a session."`
	Processes sessioncmd.Processes `cmd:"" help:"Start, follow and signal processes beside a session's jobs."`
	Files     sessioncmd.Files     `cmd:"" help:"Read, write and list a session's files and folders."`

	PortForward sessioncmd.PortForward `cmd:"" help:"Reach ports of a session on this machine's loopback."`
}

// Worker is the program worker.
type Worker struct {
	Run fleetcmd.Worker `cmd:"" default:"withargs" help:"Take jobs until stopped (the default)."`
	Engine
}

// Engine has the commands that deal with this machine's engines.
type Engine struct {
	Doctor     fleetcmd.Doctor     `cmd:"" help:"Check the engine, Redis, images and limits, and say how to fix what is wrong."`
	Build      fleetcmd.Build      `cmd:"" help:"Pull or build the sandboxes' images ahead of time."`
	Containers fleetcmd.Containers `cmd:"" help:"List, read the log of, or remove containers."`
}
