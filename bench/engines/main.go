//go:build linux

// Command engines measures what a new container costs on each engine, through Redis, against the
// docker command. It needs a local Docker engine, runc and redis-server.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sandq/sandq/bench/internal/figures"
	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/sandbox"
)

type bench struct {
	Image       string   `required:"" help:"A local image with a shell."`
	LargeImage  string   `required:"" help:"A local image of about 1 GB with a shell, for snapshots."`
	Engines     []string `default:"oci,docker" enum:"oci,docker"`
	Only        []string `default:"execution,machines,snapshot" enum:"execution,machines,snapshot"`
	Rounds      int      `default:"3" help:"Each figure is the median of this many interleaved rounds."`
	Count       int      `default:"100" help:"How many machines a round creates, and how many jobs it runs at least."`
	Concurrency int      `default:"${cpus}"`
}

// workload is measured in things a second.
type workload struct {
	flag, title, baseline string
	image                 string
	theirs                func(context.Context) (float64, error)
	ours                  func(ctx context.Context, engine string) (float64, error)
	// targets has the least ratio to the baseline, by engine.
	targets map[string]float64
}

func main() {
	var b bench
	command := kong.Parse(&b, kong.Vars{"cpus": fmt.Sprint(runtime.NumCPU())})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx)
	stop()
	command.FatalIfErrorf(err)
}

func (b *bench) run(ctx context.Context) error {
	size, err := docker(ctx, "image", "ls", "--format", "{{.Size}}", b.LargeImage)
	if err != nil {
		return err
	}
	fmt.Printf("%d CPUs, concurrency %d. Median (least–most) of %d rounds.\n",
		runtime.NumCPU(), b.Concurrency, b.Rounds)
	for _, w := range []workload{
		{
			flag: "execution", title: "`true` in `execution` scope, sustained", baseline: "`docker run --rm`",
			image: b.Image, theirs: b.dockerRuns, ours: b.executions,
			targets: map[string]float64{sandbox.EngineOCI: 8, sandbox.EngineDocker: 1.6},
		},
		{
			flag: "machines", title: fmt.Sprintf("Creating %d machines", b.Count), baseline: "`docker run -d`",
			image: b.Image, theirs: b.dockerMachines, ours: b.machines,
			targets: map[string]float64{sandbox.EngineOCI: 6},
		},
		{
			flag: "snapshot", title: "A snapshot of 10 MB of changes on an image of " + size + ", and a start from it",
			baseline: "`docker commit` and `run -d`", image: b.LargeImage, theirs: b.dockerCommit, ours: b.snapshot,
			targets: map[string]float64{sandbox.EngineOCI: 20},
		},
	} {
		if slices.Contains(b.Only, w.flag) {
			if err := b.compare(ctx, &w); err != nil {
				return fmt.Errorf("%s: %w", w.flag, err)
			}
		}
	}
	return nil
}

func (b *bench) compare(ctx context.Context, w *workload) error {
	engines := slices.DeleteFunc(slices.Clone(b.Engines), func(engine string) bool { return w.targets[engine] == 0 })
	for _, engine := range engines {
		if err := rig.Provide(ctx, engine, w.image); err != nil {
			return err
		}
	}
	var baseline []float64
	rates, ratios := map[string][]float64{}, map[string][]float64{}
	for range b.Rounds {
		settle()
		theirs, err := w.theirs(ctx)
		if err != nil {
			return err
		}
		baseline = append(baseline, theirs)
		for _, engine := range engines {
			settle()
			ours, err := w.ours(ctx, engine)
			if err != nil {
				return fmt.Errorf("on %s: %w", engine, err)
			}
			rates[engine], ratios[engine] = append(rates[engine], ours), append(ratios[engine], ours/theirs)
		}
	}
	fmt.Printf("\n| %s | A second | Ratio | Target |\n|---|---:|---:|---|\n", w.title)
	for _, engine := range engines {
		target := w.targets[engine]
		fmt.Printf("| sandq on `%s` | %s | %s | ≥ %v: %s |\n", engine, figures.Spread(rates[engine]),
			figures.Spread(ratios[engine]), target, figures.Outcome(figures.Median(ratios[engine]) >= target))
	}
	fmt.Printf("| %s | %s | 1 | |\n", w.baseline, figures.Spread(baseline))
	return nil
}

// settle keeps a measurement from paying for the writes and the clean-up of the one before.
func settle() {
	syscall.Sync()
	time.Sleep(time.Second)
}
