//go:build linux

package main

import (
	"fmt"
	"strconv"

	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/sandbox"
)

const (
	casesPerProgram = 50
	// verl's default.
	httpCallers = 64
)

func (b *bench) throughput() error {
	count, shortCount := len(b.programs)*b.Repeat, len(b.programs)*b.share()
	program := func(i int) string { return b.programs[i%len(b.programs)] }
	perSecond := func(run batchRun, err error) (float64, error) { return run.perSecond, err }
	costs := &costs{}
	queuedTarget := map[string]float64{sandbox.EngineDocker: 2.2, sandbox.EngineOCI: 2.6}[b.Engine]

	plain := &row{name: "Plain `python3`, no sandbox", measure: func() (float64, error) {
		return rig.Rate(shortCount, b.Concurrency, func(i int) error { return b.plain(strconv.Itoa(i%len(b.programs)), "") })
	}}
	programs := []*row{
		{name: "A bare fork loop", against: plain, measure: b.forkLoop},
		{name: "sandq, embedded", against: plain, measure: func() (float64, error) {
			return perSecond(b.batch(false, count, func(i int) jobs.Job { return jobs.Job{Code: program(i)} }))
		}},
		{name: "sandq, through Redis", against: plain, atLeast: queuedTarget, usesSpares: true, measure: func() (float64, error) {
			return perSecond(costs.record(b, count, func(i int) jobs.Job { return jobs.Job{Code: program(i)} }))
		}},
		{name: "sandq, `eval`", against: plain, atLeast: 1.5, usesSpares: true, measure: func() (float64, error) { return b.eval(count) }},
		{name: "sandq, `POST /run_code`", against: plain, atLeast: 2.3, usesSpares: true, measure: func() (float64, error) {
			return rig.Rate(count, httpCallers, func(i int) error { return b.runCode(program(i)) })
		}},
		plain,
		{name: "`docker exec`", against: plain, measure: func() (float64, error) {
			return rig.Rate(41, b.Concurrency, func(i int) error { return b.dockerExec("python3", "-c", program(4*i)) })
		}},
		{name: "`docker run --rm`", against: plain, measure: func() (float64, error) {
			return rig.Rate(16, b.Concurrency, func(i int) error { return b.dockerRun(program(10 * i)) })
		}},
	}

	withCases := jobs.Job{Code: double, RunTimeoutSeconds: 10}
	for i := range casesPerProgram {
		withCases.Tests = append(withCases.Tests, jobs.Test{Stdin: strconv.Itoa(i), ExpectedStdout: strconv.Itoa(2 * i)})
	}
	plainCases := &row{name: "Its cases, each a plain `python3`", measure: func() (float64, error) {
		return rig.Rate(shortCount, b.Concurrency, func(i int) error { return b.plain("double", strconv.Itoa(i)) })
	}}
	execShell := &row{name: "`sh -c true`, `docker exec`", measure: func() (float64, error) {
		return rig.Rate(40, b.Concurrency, func(int) error { return b.dockerExec("sh", "-c", "true") })
	}}
	others := []*row{
		{name: "A program with 50 `tests`, through Redis", against: plainCases, atLeast: 3, usesSpares: true, measure: func() (float64, error) {
			run, err := b.batch(true, b.Repeat*b.Concurrency, func(int) jobs.Job { return withCases })
			return run.perSecond * casesPerProgram, err
		}},
		plainCases,
		{name: "`sh -c true`, through Redis", against: execShell, atLeast: 15, usesSpares: true, measure: func() (float64, error) {
			return perSecond(b.batch(true, shortCount, func(int) jobs.Job { return jobs.Job{Command: []string{"sh", "-c", "true"}} }))
		}},
		execShell,
	}

	if err := b.interleave(append(programs, others...)); err != nil {
		return err
	}
	printRows("The programs, `batch` scope", "Jobs a second", programs)
	printRows("Other workloads, `batch` scope", "Runs a second", others)
	costs.print(b.Concurrency)
	if b.Chart == "" {
		return nil
	}
	return writeChart(b.Chart, fmt.Sprintf("Python programs a second, %d at a time", b.Concurrency), programs)
}
