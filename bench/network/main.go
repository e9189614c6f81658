//go:build linux

// Network measures what the allowlist policy costs: a container's start against one with no network,
// and a download through the proxy against docker cp.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/alecthomas/kong"

	"github.com/sandq/sandq/bench/internal/figures"
	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

type options struct {
	Image  string       `required:"" help:"An image with curl."`
	Size   limits.Bytes `default:"256MiB" help:"The download's size."`
	Starts int          `default:"21" help:"How many containers to start under each policy."`
	Rounds int          `default:"5" help:"How often to download."`
}

func main() {
	var o options
	command := kong.Parse(&o, kong.Description("Measure the allowlist policy against no network and docker cp."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, o)
	stop()
	command.FatalIfErrorf(err)
}

func run(ctx context.Context, o options) error {
	folder, err := os.MkdirTemp("", "bench-network-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	file := filepath.Join(folder, "file")
	if err := os.WriteFile(file, make([]byte, o.Size), 0o644); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.2:0") // jobs do not ask the proxy for 127.0.0.1
	if err != nil {
		return err
	}
	defer listener.Close()
	go func() { _ = http.Serve(listener, http.FileServer(http.Dir(folder))) }()

	host := sandbox.Host{Instance: fmt.Sprint("bench-network-", os.Getpid())}
	def := sandbox.DefaultMachine("bench")
	def.Engine, def.Image, def.NetworkPolicy = sandbox.EngineDocker, o.Image, jobs.NetworkNone
	none, err := sandbox.Open(ctx, def, host)
	if err != nil {
		return err
	}
	defer none.Close()
	def.NetworkPolicy, def.AllowedHosts = jobs.NetworkAllowlist, []string{listener.Addr().String()}
	allowlist, err := sandbox.Open(ctx, def, host)
	if err != nil {
		return err
	}
	defer allowlist.Close()

	fmt.Println("| Measure | Baseline | sandq | Ratio | Target |\n|---|---:|---:|---:|---|")
	if err := measureStarts(ctx, o.Starts, none, allowlist); err != nil {
		return err
	}
	return measureDownloads(ctx, o, allowlist, file, "http://"+listener.Addr().String()+"/file")
}

func start(ctx context.Context, s *sandbox.Sandbox) (*sandbox.Container, error) {
	return s.Start(ctx, sandbox.Request{Budget: s.Definition().Budget})
}

func measureStarts(ctx context.Context, count int, none, allowlist *sandbox.Sandbox) error {
	milliseconds := map[*sandbox.Sandbox][]float64{}
	for range count {
		for _, s := range []*sandbox.Sandbox{none, allowlist} {
			began := time.Now()
			c, err := start(ctx, s)
			if err != nil {
				return err
			}
			milliseconds[s] = append(milliseconds[s], time.Since(began).Seconds()*1000)
			if err := c.Remove(); err != nil {
				return err
			}
		}
	}
	printRow("Start under `allowlist`, against `none` (ms)", milliseconds[none], milliseconds[allowlist], "at most 1.2")
	return nil
}

// measureDownloads writes the file to the container's disk each way, as docker cp does.
func measureDownloads(ctx context.Context, o options, s *sandbox.Sandbox, file, url string) (err error) {
	c, err := start(ctx, s)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Remove()) }()
	inside := func(argv ...string) error {
		exit, err := c.Run(ctx, supervisor.Step{Argv: argv, Retain: true})
		if err == nil && (exit.Cause != supervisor.Exited || exit.Code != 0 || exit.Signal != 0) {
			return fmt.Errorf("%s failed: %+v", argv[0], exit)
		}
		return err
	}
	ways := []func() error{
		func() error { return exec.CommandContext(ctx, "docker", "cp", file, c.ID()+":/file").Run() },
		func() error { return inside("curl", "--fail", "--silent", "--output", "/file", url) },
		func() error { return inside("curl", "--fail", "--silent", "--output", "/file", "--proxytunnel", url) },
	}
	speeds := make([][]float64, len(ways))
	for range o.Rounds {
		for i, move := range ways {
			began := time.Now()
			if err := move(); err != nil {
				return err
			}
			speeds[i] = append(speeds[i], float64(o.Size)/float64(limits.MiB)/time.Since(began).Seconds())
			if err := inside("rm", "/file"); err != nil {
				return err
			}
		}
	}
	printRow("HTTP download, against `docker cp` (MiB/s)", speeds[0], speeds[1], "at least 0.5")
	printRow("Tunnelled download, as for HTTPS (MiB/s)", speeds[0], speeds[2], "at least 0.5")
	return nil
}

func printRow(name string, baseline, ours []float64, target string) {
	ratio := figures.Median(ours) / figures.Median(baseline)
	fmt.Printf("| %s | %s | %s | %.2f | %s |\n", name, figures.Spread(baseline), figures.Spread(ours), ratio, target)
}
