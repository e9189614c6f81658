// Command worker is "sandq worker", with doctor, build and containers below it.
package main

import (
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/cli/commands"
)

func main() {
	cli.Main("worker", "Take jobs from Redis and run them in containers.", &commands.Worker{})
}
