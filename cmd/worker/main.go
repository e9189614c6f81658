// Command worker takes jobs from Redis and runs them in Docker containers.
package main

import (
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/cli/doctor"
	"github.com/sandq/sandq/internal/cli/imagecmd"
	"github.com/sandq/sandq/internal/cli/workercmd"
)

type commands struct {
	Run        workercmd.Command   `cmd:"" default:"withargs" help:"Take jobs until stopped (the default)."`
	Doctor     doctor.Command      `cmd:"" help:"Check Docker, Redis, images and limits, and say how to fix what is wrong."`
	Build      imagecmd.Build      `cmd:"" help:"Pull or build the sandboxes' images ahead of time."`
	Containers imagecmd.Containers `cmd:"" help:"List, read the log of, or remove containers."`
}

func main() {
	cli.Main("worker", "Take jobs from Redis and run them in Docker containers.", &commands{})
}
