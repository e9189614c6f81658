//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sandq/sandq/bench/internal/figures"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/queue"
)

// thinkingTime parts one call from the next, as an agent's are.
const thinkingTime = 10 * time.Millisecond

func (b *bench) latency() error {
	inSession := jobs.Job{Code: printOne, Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "bench", User: "bench", Session: "latency"}}
	run := func(job jobs.Job) func() error { return func() error { return passed(b.client.Run(b.ctx, job)) } }
	if err := run(inSession)(); err != nil {
		return err
	}
	median := func(count int, pause time.Duration, do func() error) func() (float64, error) {
		return func() (float64, error) {
			times, err := timings(count, pause, do)
			return figures.Percentile(times, 50), err
		}
	}

	python := &row{name: "Plain `python3`, median", measure: median(200, thinkingTime, func() error { return b.plain("one", "") })}
	dockerRun := &row{name: "`docker run --rm`, median", measure: median(5, thinkingTime, func() error { return b.dockerRun(printOne) })}
	var paused []float64
	rows := []*row{
		{name: "Warm session, median", against: python, atMost: 0.5, measure: func() (_ float64, err error) {
			paused, err = timings(500, thinkingTime, run(inSession))
			return figures.Percentile(paused, 50), err
		}},
		{name: "Warm session, p99", against: python, atMost: 1, measure: func() (float64, error) { return figures.Percentile(paused, 99), nil }},
		{name: "Warm session, calls back to back, median", against: python, measure: median(500, 0, run(inSession))},
		{name: "Cancelling a running job, slowest of 20", against: python, measure: func() (float64, error) { return b.slowestCancel(20, inSession) }},
		python,
		{name: "`execution` scope with a spare ready, median", against: dockerRun, atMost: 0.1, usesSpares: true, measure: median(5, 1500*time.Millisecond, run(jobs.Job{Code: printOne}))},
		dockerRun,
	}
	if err := b.interleave(rows); err != nil {
		return err
	}
	printRows("`print(1)`, from `queue.Client` to its result", "Milliseconds", rows)
	return nil
}

// slowestCancel gives the milliseconds from a cancel to the job's result.
func (b *bench) slowestCancel(count int, job jobs.Job) (slowest float64, _ error) {
	job.Code += "import time; time.sleep(60)"
	for range count {
		running, started := context.WithCancel(b.ctx)
		ticket, err := b.client.Submit(b.ctx, job, queue.OnOutput(func(jobs.Chunk) { started() }))
		if err != nil {
			started()
			return 0, err
		}
		select {
		case <-running.Done():
		case <-ticket.Done():
		}
		started()
		began := time.Now()
		if err := ticket.Cancel(b.ctx); err != nil {
			return 0, err
		}
		if result, err := ticket.Wait(b.ctx); err != nil || result.Status != jobs.Cancelled {
			return 0, cmp.Or(err, fmt.Errorf("a cancelled job was %s", result.Status))
		}
		slowest = max(slowest, time.Since(began).Seconds()*1000)
	}
	return slowest, nil
}

// timings does one thing at a time, and returns the milliseconds of each.
func timings(count int, pause time.Duration, do func() error) (times []float64, _ error) {
	for range count {
		time.Sleep(pause)
		began := time.Now()
		if err := do(); err != nil {
			return nil, err
		}
		times = append(times, time.Since(began).Seconds()*1000)
	}
	return times, nil
}
