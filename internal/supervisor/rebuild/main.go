// Command rebuild writes the embedded supervisor, or with -check fails unless
// it is that of the source. Run it in the repository's root.
package main

import (
	"flag"
	"fmt"
	"os"

	"github.com/sandq/sandq/internal/supervisor/builder"
)

const tree = builder.Tree(".")

func main() {
	onlyCheck := flag.Bool("check", false, "change nothing, and fail if the files are stale")
	flag.Parse()
	err := check()
	if err != nil && !*onlyCheck {
		err = tree.Build(tree.Dist(), builder.Architectures...)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func check() error {
	if err := tree.Check(); err != nil {
		return err
	}
	needs, err := tree.Reproduce()
	if err == nil && needs != "" {
		fmt.Printf("The supervisor's source has not changed. To compare its bytes too, set GOTOOLCHAIN=%s.\n", needs)
	}
	return err
}
