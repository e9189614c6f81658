//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/sandq/sandq/bench/internal/figures"
	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/limits"
)

const (
	// inSession is on the container's own disk, since docker cp cannot reach a tmpfs.
	inSession = "/payload"
	target    = 0.5
)

// way moves a file of the host into the session, and out to another.
type way struct {
	name    string
	in, out func(ctx context.Context, file string) error
	// rates has MiB a second for each round: in, and out.
	rates [2][]float64
}

func (b *bench) measure(ctx context.Context) error {
	original, copied := filepath.Join(b.folder, "original"), filepath.Join(b.folder, "copied")
	if err := rig.Save(original, io.LimitReader(rand.Reader, int64(b.Size))); err != nil {
		return err
	}
	wanted, err := digest(original)
	if err != nil {
		return err
	}
	baseline := &way{
		name: "`docker cp`",
		in:   func(ctx context.Context, file string) error { return dockerCopy(ctx, file, b.container+":"+inSession) },
		out:  func(ctx context.Context, file string) error { return dockerCopy(ctx, b.container+":"+inSession, file) },
	}
	ways := []*way{baseline, overHTTP("HTTP, through Redis", b.throughRedis), overHTTP("HTTP, embedded", b.embedded)}
	for range b.Rounds { // each way in each round, so that a machine's drift hits all alike
		for _, w := range ways {
			if err := errors.Join(b.time(&w.rates[0], func() error { return w.in(ctx, original) }), b.time(&w.rates[1], func() error { return w.out(ctx, copied) })); err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
			if got, err := digest(copied); err != nil || got != wanted {
				return errors.Join(err, fmt.Errorf("%s: the file came back changed", w.name))
			}
			if err := errors.Join(os.Remove(copied), rig.Request(ctx, http.MethodDelete, b.embedded, nil, nil)); err != nil {
				return err
			}
		}
	}

	fmt.Printf("\n| A file of %v | MiB/s | Ratio | Target |\n|---|---:|---:|---|\n", b.Size)
	for direction, word := range []string{"In", "Out"} {
		for _, w := range ways {
			ratios, verdict := make([]float64, b.Rounds), ""
			for round, rate := range w.rates[direction] {
				ratios[round] = rate / baseline.rates[direction][round]
			}
			if w != baseline {
				verdict = fmt.Sprintf("≥ %v: %s", target, map[bool]string{true: "met", false: "**missed**"}[figures.Median(ratios) >= target])
			}
			fmt.Printf("| %s: %s | %.0f | %.2f (%.2f to %.2f) | %s |\n", word, w.name, figures.Median(w.rates[direction]), figures.Median(ratios), slices.Min(ratios), slices.Max(ratios), verdict)
		}
	}
	return b.printMemory(ctx)
}

func (b *bench) time(rates *[]float64, move func() error) error {
	syscall.Sync() // or it would pay for the last one's writes
	began := time.Now()
	err := move()
	*rates = append(*rates, float64(b.Size)/float64(limits.MiB)/time.Since(began).Seconds())
	return err
}

func (b *bench) printMemory(ctx context.Context) error {
	redis := b.queue.Store.NewClient()
	defer func() { _ = redis.Close() }()
	var own syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &own)
	fmt.Printf("\nPeak memory: Redis %s; the client, both servers and the worker together %d MiB\n",
		redis.InfoMap(ctx, "memory").Item("Memory", "used_memory_peak_human"), own.Maxrss>>10)
	return err
}

func dockerCopy(ctx context.Context, from, to string) error {
	if said, err := exec.CommandContext(ctx, "docker", "cp", from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	return nil
}

func overHTTP(name, url string) *way {
	return &way{
		name: name,
		in: func(ctx context.Context, name string) error {
			file, err := os.Open(name)
			if err != nil {
				return err
			}
			return rig.Request(ctx, http.MethodPut, url, file, nil) // which closes it
		},
		out: func(ctx context.Context, name string) error { return rig.Download(ctx, url, name) },
	}
}

func digest(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return string(sum.Sum(nil)), errors.Join(err, file.Close())
}
