// Command languages measures compiled and slow-starting languages through Redis
// and a worker, against a shell that builds and runs the same programs in one
// open container of Docker's. Each round is a new batch, and pays for its containers.
// It needs a local Docker engine and redis-server.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/google/uuid"

	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/queue"
)

type options struct {
	rig.EngineFlag
	Image       string   `required:"" help:"A local image with every built-in language."`
	Binaries    string   `default:"bin" type:"existingdir" help:"The folder with worker."`
	Rounds      int      `default:"3" help:"Each figure is the median of this many interleaved rounds."`
	Concurrency int      `default:"${cpus}"`
	Only        []string `default:"cpp,go,java,rust,javascript" enum:"cpp,go,java,rust,javascript"`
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
	if err := rig.Provide(ctx, chosen.Engine, chosen.Image); err != nil {
		return err
	}
	redis, err := loopback.StartTempRedis()
	if err != nil {
		return err
	}
	defer redis.Remove()

	config := queue.Config{URL: "redis://" + redis.Addr, Instance: "bench-" + uuid.NewString()[:8]}
	b := &bench{options: chosen, instance: config.Instance}
	if b.client, err = queue.Dial(ctx, config); err != nil {
		return err
	}
	defer b.client.Close()
	worker, err := startWorker(chosen, config, redis.Folder)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, worker.Process.Signal(syscall.SIGTERM), worker.Wait()) }()

	id, err := exec.CommandContext(ctx, "docker", "run", "--detach", "--rm", "--network", "none", "--tmpfs", "/tmp:exec", chosen.Image, "sleep", "7200").Output()
	if err != nil {
		return fmt.Errorf("starting the shell's container: %w", err)
	}
	b.container = strings.TrimSpace(string(id))
	defer func() { err = errors.Join(err, exec.Command("docker", "rm", "--force", b.container).Run()) }()

	fmt.Printf("%d CPUs, concurrency %d, on %s. Programs a second in a new batch: median (least–most) of %d rounds.\n\n",
		runtime.NumCPU(), b.Concurrency, b.Engine, b.Rounds)
	fmt.Println("| Workload | Shell | sandq | Ratio | Target |\n|---|---:|---:|---:|---|")
	for _, w := range workloads {
		if slices.Contains(b.Only, w.language) {
			if err := b.compare(ctx, w); err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
		}
	}
	return nil
}

func startWorker(chosen options, config queue.Config, folder string) (*exec.Cmd, error) {
	file := filepath.Join(folder, "sandq.yaml")
	if err := os.WriteFile(file, fmt.Appendf(nil, "sandboxes:\n  default: {image: %q, spares: 0}\n", chosen.Image), 0o600); err != nil {
		return nil, err
	}
	worker := exec.Command(filepath.Join(chosen.Binaries, "worker"), "--redis", config.URL, "--instance", config.Instance,
		"--config", file, "--concurrency", fmt.Sprint(chosen.Concurrency), "--drain-seconds", "1", "--engine", chosen.Engine)
	worker.Env, worker.Stderr = append(os.Environ(), "SANDQ_IMAGE="), os.Stderr
	return worker, worker.Start()
}
