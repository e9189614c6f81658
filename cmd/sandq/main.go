// Command sandq runs untrusted programs in sandboxes: through Redis and workers
// or, with no Redis configured, in its own process.
package main

import (
	"github.com/sandq/sandq/internal/cli"
	"github.com/sandq/sandq/internal/cli/commands"
)

func main() {
	cli.Main("sandq", "Run untrusted programs in sandboxes.", &commands.Sandq{})
}
