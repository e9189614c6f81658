package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/bench/internal/figures"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/queue"
	"github.com/sandq/sandq/sandbox"
)

type bench struct {
	options
	client   *queue.Client
	instance string
	// container is the shell's.
	container string
	// made counts the programs so far.
	made int
}

// warmUps is how many unmeasured rounds come first. In them the worker warms
// its compilers, if the image is new to the engine, and Go fills the shell's cache.
const warmUps = 2

func (b *bench) compare(ctx context.Context, w workload) error {
	var shell, sandq, ratios []float64
	for round := range warmUps + b.Rounds {
		count := w.programs * b.Concurrency
		if round < warmUps {
			count = b.Concurrency
		}
		programs := make([]string, count)
		for i := range programs {
			b.made++
			programs[i] = fmt.Sprintf(w.code, 1_000_000+b.made)
		}
		theirs, err := b.inShell(ctx, w, programs)
		if err != nil {
			return err
		}
		ours, err := b.inSandq(ctx, w, programs)
		if err != nil {
			return err
		}
		if round == warmUps-1 {
			if err := b.awaitWarmCompilers(ctx); err != nil {
				return err
			}
		}
		if round >= warmUps {
			shell, sandq = append(shell, float64(count)/theirs.Seconds()), append(sandq, float64(count)/ours.Seconds())
			ratios = append(ratios, theirs.Seconds()/ours.Seconds())
		}
	}
	outcome := figures.Outcome(figures.Median(ratios) >= w.target)
	fmt.Printf("| %s | %s | %s | %s | ≥ %v: %s |\n", w.name, figures.Spread(shell), figures.Spread(sandq), figures.Spread(ratios), w.target, outcome)
	return nil
}

// awaitWarmCompilers waits until the worker has saved its compilers' files.
func (b *bench) awaitWarmCompilers(ctx context.Context) error {
	for {
		time.Sleep(2 * time.Second)
		if busy, err := b.isSaving(ctx); err != nil || !busy {
			return err
		}
	}
}

func (b *bench) isSaving(ctx context.Context) (bool, error) {
	if b.Engine == sandbox.EngineOCI {
		folder, err := sandbox.EngineDir("")
		staging, _ := filepath.Glob(filepath.Join(folder, "images", "staging", "*", "own-*"))
		return len(staging) > 0, err
	}
	ids, err := exec.CommandContext(ctx, "docker", "ps", "--all", "--quiet",
		"--filter", "label=sandq.instance="+b.instance, "--filter", "label=sandq.role=staging").Output()
	return len(ids) > 0, err
}

// inShell times only the building and running, not docker exec or saving the
// sources. Like a judge, the shell reads each case from a file and checks each output.
func (b *bench) inShell(ctx context.Context, w workload, programs []string) (time.Duration, error) {
	var script strings.Builder
	fmt.Fprintf(&script, "set -e; cd $(mktemp -d); for n in $(seq %d); do echo $n >in$n; done\n", w.cases)
	for i, code := range programs {
		fmt.Fprintf(&script, "mkdir %d; cat >%[1]d/%s <<'END'\n%sEND\n", i, w.file, code)
	}
	fmt.Fprintf(&script, `began=$(date +%%s%%N)
seq 0 %d | xargs -P %d -I @ sh -ec 'cd @; %s; for n in $(seq %d); do %s <../in$n >out; read got <out; [ $got = $((2 * n)) ]; done'
echo $(($(date +%%s%%N) - began)); rm -r "$PWD"`, len(programs)-1, b.Concurrency, w.compile, w.cases, w.run)
	output, err := exec.CommandContext(ctx, "docker", "exec", b.container, "sh", "-c", script.String()).CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("the shell: %w: %s", err, output)
	}
	return time.ParseDuration(strings.TrimSpace(string(output)) + "ns")
}

func (b *bench) inSandq(ctx context.Context, w workload, programs []string) (time.Duration, error) {
	tests := make([]jobs.Test, w.cases)
	for i := range tests {
		tests[i] = jobs.Test{Stdin: strconv.Itoa(i+1) + "\n", ExpectedStdout: strconv.Itoa(2 * (i + 1))}
	}
	perJob := len(tests)
	if w.apart {
		perJob = 1
	}
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for _, code := range programs {
		for some := range slices.Chunk(tests, perJob) {
			job := jobs.Job{Language: w.language, Code: code, Tests: some, Scope: jobs.ScopeBatch, Batch: fmt.Sprint("bench-", b.made)}
			group.Go(func() error {
				result, err := b.client.Run(ctx, job)
				if err == nil && (result.Passed == nil || !*result.Passed) {
					err = fmt.Errorf("a job did not pass: %s: %s%s", result.Status, result.Error, result.Stderr)
				}
				return err
			})
		}
	}
	err := group.Wait()
	return time.Since(began), err
}
