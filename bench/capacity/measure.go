package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/broker/consumer"
	"github.com/sandq/sandq/internal/broker/consumer/fleettest"
	"github.com/sandq/sandq/internal/broker/producer"
	"github.com/sandq/sandq/internal/broker/store"
	"github.com/sandq/sandq/internal/fleet"
	"github.com/sandq/sandq/internal/testenv/loopback"
	"github.com/sandq/sandq/jobs"
)

// reading holds counters, or the difference between two readings.
type reading struct{ jobs, seconds, redisCPU, ownCPU float64 }

func measure(ctx context.Context, o options, addr string, workers int, delay time.Duration) (reading, error) {
	admin := redis.NewClient(&redis.Options{Addr: addr})
	defer func() { _, _ = admin.FlushAll(ctx), admin.Close() }()
	if delay > 0 {
		proxy, err := loopback.NewProxy(addr, delay)
		if err != nil {
			return reading{}, err
		}
		defer proxy.Close()
		addr = proxy.Addr
	}
	p, stop, err := startFleet(ctx, addr, workers, o.Slots)
	defer stop()
	if err != nil {
		return reading{}, err
	}

	var done atomic.Int64
	load, endLoad := context.WithCancel(ctx)
	defer endLoad()
	feeders, load := errgroup.WithContext(load)
	const group = 32
	job := jobs.Job{Code: strings.Repeat("#", o.Bytes), Scope: jobs.ScopeBatch, Batch: "capacity", Priority: jobs.PriorityLow}
	for range 2*workers*o.Slots/group + 3 {
		feeders.Go(func() error { return feed(load, p, slices.Repeat([]jobs.Job{job}, group), &done) })
	}
	read := func() reading {
		var own syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &own)
		info := admin.InfoMap(ctx, "cpu")
		user, _ := strconv.ParseFloat(info.Item("CPU", "used_cpu_user"), 64)
		system, _ := strconv.ParseFloat(info.Item("CPU", "used_cpu_sys"), 64)
		return reading{float64(done.Load()), float64(time.Now().UnixMicro()) / 1e6, user + system, time.Duration(own.Utime.Nano() + own.Stime.Nano()).Seconds()}
	}
	fleet.Sleep(load, o.Time/4)
	a := read()
	completed := fleet.Sleep(load, o.Time)
	b := read()
	endLoad()
	if err := feeders.Wait(); !completed {
		return reading{}, err
	}
	return reading{b.jobs - a.jobs, b.seconds - a.seconds, b.redisCPU - a.redisCPU, b.ownCPU - a.ownCPU}, nil
}

// feed does what a batch does, until the context ends: submit, wait, and let the result shrink.
func feed(ctx context.Context, p *producer.Producer, list []jobs.Job, done *atomic.Int64) error {
	for {
		tickets, err := p.SubmitAll(ctx, list, producer.Options{})
		if err != nil {
			return err
		}
		for _, ticket := range tickets {
			if err := succeeded(ctx, ticket); err != nil {
				return err
			}
			ticket.Saved()
			done.Add(1)
		}
	}
}

func succeeded(ctx context.Context, ticket *producer.Ticket) error {
	result, err := ticket.Wait(ctx)
	if err == nil && result.Status != jobs.Succeeded {
		return fmt.Errorf("a job was %s: %s", result.Status, result.Error)
	}
	return err
}

func latency(ctx context.Context, addr string) (median, p99 time.Duration, err error) {
	p, stop, err := startFleet(ctx, addr, 1, 2)
	defer stop()
	times := make([]time.Duration, 1000)
	for i := 0; i < len(times) && err == nil; i++ {
		time.Sleep(2 * time.Millisecond)
		start := time.Now()
		var ticket *producer.Ticket
		if ticket, err = p.Submit(ctx, jobs.Job{Code: "pass"}, producer.Options{}); err == nil {
			err = succeeded(ctx, ticket)
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return times[len(times)/2], times[len(times)*99/100], err
}

// startFleet gives each worker, and the producer, connections of its own. Call stop even after an error.
func startFleet(ctx context.Context, addr string, workers, slots int) (p *producer.Producer, stop func(), err error) {
	ctx, drain := context.WithCancel(ctx)
	var running sync.WaitGroup
	var stores []*store.Store
	stop = func() {
		if p != nil {
			_ = p.Close()
		}
		drain()
		running.Wait()
		for _, st := range stores {
			_ = st.Close()
		}
	}
	for range workers + 1 {
		st, err := store.Open(ctx, store.Options{URL: addr})
		if err != nil {
			return nil, stop, err
		}
		stores = append(stores, st)
	}
	for _, st := range stores[1:] {
		worker := consumer.New(st, &fleettest.Pool{Slots: slots}, consumer.Config{})
		running.Go(func() { _ = worker.Run(ctx) })
		for deadline := time.Now().Add(10 * time.Second); worker.Ready() != nil; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				return nil, stop, errors.Join(ctx.Err(), worker.Ready())
			}
		}
	}
	p, err = producer.New(ctx, stores[0])
	return p, stop, err
}
