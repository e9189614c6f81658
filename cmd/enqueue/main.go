// Command enqueue runs untrusted programs in sandboxes: through Redis and
// workers or, with no Redis configured, in its own process.
package main

import (
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/cli/batchcmd"
	"github.com/sandq/sandq/internal/cli/evalcmd"
	"github.com/sandq/sandq/internal/cli/fleetcmd"
	"github.com/sandq/sandq/internal/cli/mcpcmd"
	"github.com/sandq/sandq/internal/cli/runcmd"
	"github.com/sandq/sandq/internal/cli/servecmd"
)

type commands struct {
	Run   runcmd.Command   `cmd:"" help:"Run one program, passing on its output and exit code."`
	Batch batchcmd.Batch   `cmd:"" help:"Run a file of jobs, and write their results in order."`
	Eval  evalcmd.Command  `cmd:"" help:"Score model samples against a problem set: pass@k."`
	Serve servecmd.Command `cmd:"" help:"Serve the HTTP API and the dashboard."`
	MCP   mcpcmd.Command   `cmd:"" name:"mcp" help:"Serve a sandbox to a model over MCP, on stdin and stdout."`

	Status  batchcmd.Status  `cmd:"" help:"Show the progress of a batch or job."`
	Results batchcmd.Results `cmd:"" help:"Write the results of a detached batch or job."`
	Cancel  batchcmd.Cancel  `cmd:"" help:"Cancel a batch or job."`

	Workers  fleetcmd.Workers  `cmd:"" help:"List the workers."`
	Queues   fleetcmd.Queues   `cmd:"" help:"Show each sandbox's backlog."`
	Sessions fleetcmd.Sessions `cmd:"" help:"List or close sessions."`
}

func main() {
	cli.Main("enqueue", "Run untrusted programs in sandboxes.", &commands{})
}
