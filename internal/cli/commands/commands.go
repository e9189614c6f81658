// Package commands lists the commands of each program. sandq has them all;
// enqueue and worker each have a part, under the names of the first release.
package commands

import (
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/cli/batchcmd"
	"github.com/sandq/sandq/internal/cli/dockercmd"
	"github.com/sandq/sandq/internal/cli/doctor"
	"github.com/sandq/sandq/internal/cli/evalcmd"
	"github.com/sandq/sandq/internal/cli/fleetcmd"
	"github.com/sandq/sandq/internal/cli/imagecmd"
	"github.com/sandq/sandq/internal/cli/insidecmd"
	"github.com/sandq/sandq/internal/cli/mcpcmd"
	"github.com/sandq/sandq/internal/cli/runcmd"
	"github.com/sandq/sandq/internal/cli/servecmd"
	"github.com/sandq/sandq/internal/cli/upcmd"
	"github.com/sandq/sandq/internal/cli/workercmd"
)

// Sandq is the program sandq.
type Sandq struct {
	Up upcmd.Command `cmd:"" help:"Start a local Redis, a worker and the server."`
	Enqueue
	Worker workercmd.Command `cmd:"" help:"Take jobs from Redis and run them in Docker containers."`
	Engine
	Docker dockercmd.Commands `cmd:"" help:"Stand in for docker run, exec and stop, on the fleet."`

	Completion cli.Completion     `cmd:"" help:"Print the line that sets up completion in a shell."`
	Version    cli.VersionCommand `cmd:"" help:"Print the version, and what it was built from."`
}

// Enqueue is the program enqueue: the commands that submit and follow work.
type Enqueue struct {
	Run   runcmd.Command   `cmd:"" help:"Run one program, passing on its output and exit code."`
	Batch batchcmd.Batch   `cmd:"" help:"Run a file of jobs, and write their results in order."`
	Eval  evalcmd.Command  `cmd:"" help:"Score model samples against a problem set: pass@k."`
	Serve servecmd.Command `cmd:"" help:"Serve the HTTP API and the dashboard."`
	MCP   mcpcmd.Command   `cmd:"" name:"mcp" help:"Serve a sandbox to a model over MCP, on stdin and stdout."`

	Status  batchcmd.Status  `cmd:"" help:"Show the progress of a batch or job."`
	Results batchcmd.Results `cmd:"" help:"Write the results of a detached batch or job."`
	Cancel  batchcmd.Cancel  `cmd:"" help:"Cancel a batch or job."`

	Images imagecmd.Images `cmd:"" help:"List the images that jobs may name, or pull them ahead."`

	Workers   fleetcmd.Workers   `cmd:"" help:"List the workers."`
	Queues    fleetcmd.Queues    `cmd:"" help:"Show each sandbox's backlog."`
	Sessions  fleetcmd.Sessions  `cmd:"" help:"List, create, extend, snapshot or close sessions."`
	Snapshots fleetcmd.Snapshots `cmd:"" help:"List or delete snapshots of sessions."`

	Shell     insidecmd.Shell     `cmd:"" help:"Open a terminal in a session."`
	Processes insidecmd.Processes `cmd:"" help:"Start, follow and signal processes beside a session's jobs."`
	Files     insidecmd.Files     `cmd:"" help:"Read, write and list a session's files and folders."`
}

// Worker is the program worker.
type Worker struct {
	Run workercmd.Command `cmd:"" default:"withargs" help:"Take jobs until stopped (the default)."`
	Engine
}

// Engine has the commands that deal with this machine's Docker engine.
type Engine struct {
	Doctor     doctor.Command      `cmd:"" help:"Check Docker, Redis, images and limits, and say how to fix what is wrong."`
	Build      imagecmd.Build      `cmd:"" help:"Pull or build the sandboxes' images ahead of time."`
	Containers imagecmd.Containers `cmd:"" help:"List, read the log of, or remove containers."`
}
