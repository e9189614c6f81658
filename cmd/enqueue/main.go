// Command enqueue is the part of sandq that submits and follows work.
package main

import (
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/cli/commands"
)

func main() {
	cli.Main("enqueue", "Run untrusted programs in sandboxes.", &commands.Enqueue{})
}
