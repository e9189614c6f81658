//go:build linux

// Command speed measures sandq against running the same programs without it,
// and prints the tables of docs/internals/benchmarks.md. It needs a local Docker engine,
// redis-server, and root or user namespaces for the unsandboxed baseline.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/sandq/sandq/bench/internal/rig"
)

type options struct {
	rig.EngineFlag
	Image       string   `required:"" help:"A local image with python3."`
	PlainImage  string   `default:"sandq-plain:local" help:"A local image with a shell and no Python."`
	Binaries    string   `default:"bin" type:"existingdir" help:"The folder with enqueue and worker."`
	HumanEval   string   `name:"humaneval" help:"HumanEval.jsonl.gz; without it, programs of our own stand in."`
	Rounds      int      `default:"3" help:"Each figure is the median of this many interleaved rounds."`
	Repeat      int      `default:"20" help:"How often a round runs each program."`
	Concurrency int      `default:"${cpus}"`
	Only        []string `default:"throughput,latency,images,growth" enum:"throughput,latency,images,growth"`
	Chart       string   `help:"Write the throughput chart to this SVG file."`
}

func main() {
	var chosen options
	kong.Parse(&chosen, kong.Vars{"cpus": fmt.Sprint(runtime.NumCPU())})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, chosen)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, chosen options) (err error) {
	b := &bench{options: chosen, ctx: ctx}
	defer func() { err = errors.Join(err, b.close()) }()
	if err := b.setUp(); err != nil {
		return err
	}
	versions, err := b.output("sh", "-c", `docker version --format 'Docker {{.Server.Version}}'; redis-server --version | cut -d' ' -f1,3; docker run --rm "$0" python3 -V`, b.Image)
	if err != nil {
		return err
	}
	fmt.Printf("%d CPUs, concurrency %d, sandq on %s, %s.\nPrograms: %s. Median (least–most) of %d rounds.\n",
		runtime.NumCPU(), b.Concurrency, b.Engine, strings.ReplaceAll(versions, "\n", ", "), b.programsName, b.Rounds)
	for _, part := range []struct {
		name    string
		measure func() error
	}{{"throughput", b.throughput}, {"latency", b.latency}, {"images", b.images}, {"growth", b.growth}} {
		if slices.Contains(b.Only, part.name) {
			if err := part.measure(); err != nil {
				return fmt.Errorf("%s: %w", part.name, err)
			}
		}
	}
	return nil
}
