//go:build linux

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/sandq/sandq/bench/internal/rig"
	"github.com/sandq/sandq/jobs"
)

const (
	printOne = "print(1)\n"
	double   = "print(2 * int(input()))\n"
)

// batchRun is one whole run of enqueue batch, start-up and clean-up included.
type batchRun struct {
	perSecond float64
	wall, cpu time.Duration
	peakBytes int64
}

// batch runs count jobs through Redis or else embedded, and fails unless all of them pass.
func (b *bench) batch(queued bool, count int, job func(i int) jobs.Job) (batchRun, error) {
	if err := writeLines(b.path("jobs.jsonl"), count, job); err != nil {
		return batchRun{}, err
	}
	defer os.Remove(b.path("results.jsonl"))
	command := b.sandq("enqueue", "batch", b.path("jobs.jsonl"), "-o", b.path("results.jsonl"))
	if queued {
		command.Args = append(command.Args, "--redis", b.redisURL)
	} else {
		command.Args = append(command.Args, "--concurrency", fmt.Sprint(b.Concurrency))
	}
	began := time.Now()
	if _, err := rig.Output(command); err != nil {
		return batchRun{}, err
	}
	wall, process := time.Since(began), command.ProcessState
	run := batchRun{
		perSecond: float64(count) / wall.Seconds(), wall: wall,
		cpu: process.UserTime() + process.SystemTime(), peakBytes: process.SysUsage().(*syscall.Rusage).Maxrss << 10,
	}
	return run, checkResults(b.path("results.jsonl"), count)
}

// eval is the rate of one whole run of enqueue eval through Redis, in which every sample must pass.
func (b *bench) eval(count int) (float64, error) {
	problems, samples := b.path("problems.jsonl"), b.path("samples.jsonl")
	err := errors.Join(
		writeLines(problems, len(b.problems), func(i int) problem { return b.problems[i] }),
		writeLines(samples, count, func(i int) map[string]string {
			p := b.problems[i%len(b.problems)]
			return map[string]string{"task_id": p.TaskID, "completion": p.Solution}
		}),
	)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	said, err := rig.Output(b.sandq("enqueue", "eval", samples, "--problems", problems, "--fresh", "--json", "--redis", b.redisURL))
	perSecond := float64(count) / time.Since(began).Seconds()
	var summary struct{ Passed int }
	if err == nil && (json.Unmarshal([]byte(said), &summary) != nil || summary.Passed != count) {
		err = fmt.Errorf("not every sample passed: %s", said)
	}
	return perSecond, err
}

func writeLines[T any](path string, count int, line func(i int) T) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	lines := bufio.NewWriter(file)
	for i := range count {
		err = errors.Join(err, json.NewEncoder(lines).Encode(line(i)))
	}
	return errors.Join(err, lines.Flush(), file.Close())
}

func checkResults(path string, count int) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	results := json.NewDecoder(file)
	for range count {
		var result jobs.Result
		if err := results.Decode(&result); err != nil {
			return err
		}
		if err := passed(result, nil); err != nil {
			return err
		}
	}
	return nil
}

func passed(result jobs.Result, err error) error {
	if err == nil && (result.Status != jobs.Succeeded || (result.Passed != nil && !*result.Passed)) {
		return fmt.Errorf("a job did not pass: %s %s %s", result.Status, result.Error, result.Stderr)
	}
	return err
}

// newConnections is a client like verl's, which connects for each request.
var newConnections = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (b *bench) runCode(program string) error {
	request, err := json.Marshal(map[string]any{"code": program, "language": "python", "run_timeout": 10, "compile_timeout": 10, "memory_limit_MB": 1024})
	if err != nil {
		return err
	}
	response, err := newConnections.Post(b.serverURL+"/run_code", "application/json", bytes.NewReader(request))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	var answer struct{ Status string }
	if err == nil && (json.Unmarshal(body, &answer) != nil || answer.Status != "Success") {
		return fmt.Errorf("/run_code answered %s: %s", response.Status, body)
	}
	return err
}
