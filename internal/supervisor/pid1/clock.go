//go:build linux

package main

import (
	"bytes"
	"runtime"
	"strconv"
	"strings"
	"time"
)

const (
	tick = 50 * time.Millisecond
	// longestExitDelay is how long the clock stays paused for a program that is gone but whose exit
	// has not been reported yet, as happens on a busy host.
	longestExitDelay = 5 * time.Second
)

// runClock measures a step's time as it would be on an idle host. While any of its threads is
// runnable, it counts the CPU time used, divided by the parallelism; otherwise, it counts the time
// spent asleep, except while it may have been waiting for us to take its output.
type runClock struct {
	step *step
	// used is the time counted so far, and delayed the rest of the time that has passed.
	used, delayed time.Duration
	// due is when to call usedUp. readAt is zero until the first reading.
	due, readAt time.Time
	cpu         time.Duration
	// waited is each thread's time spent waiting for a CPU.
	waited map[int]time.Duration
	// seenAlive is when sampleThreads last found the program's own process.
	seenAlive time.Time
	// output is the reading at readAt.
	output outputDelay
}

func newRunClock(st *step) runClock {
	// Most steps end within a tick, so one with no limit is not read before that.
	c := runClock{step: st, due: time.Now().Add(tick)}
	if st.spec.RunLimit > 0 {
		c.start()
	}
	return c
}

func (c *runClock) start() {
	c.cpu, c.readAt = c.step.cpuUsed(), time.Now()
	c.output, c.seenAlive = c.step.outputDelay(), c.readAt
	c.due = c.readAt.Add(c.interval())
}

// interval is the time until the next reading. A step with no limit needs less precision the longer it runs.
func (c *runClock) interval() time.Duration {
	if limit := c.step.spec.RunLimit; limit > 0 {
		return min(max(limit-c.used, time.Millisecond), tick)
	}
	return max(tick, (c.used+c.delayed)/32)
}

// usedUp takes a reading if one is due, and reports whether the step has reached its limit.
func (c *runClock) usedUp(now time.Time) bool {
	switch {
	case now.Before(c.due):
		return false
	case c.readAt.IsZero():
		c.start()
		return false
	}
	c.read(now)
	limit := c.step.spec.RunLimit
	return limit > 0 && c.used >= limit
}

func (c *runClock) read(now time.Time) {
	elapsed, cpu := now.Sub(c.readAt), c.step.cpuUsed()
	runnable, waited := c.sampleThreads(now)
	output := c.step.outputDelay()
	waited += output.since(c.output)
	if c.seenAlive.Before(now) && now.Sub(c.seenAlive) < longestExitDelay {
		elapsed = 0
	}
	if c.step.counters.countCPU() {
		cpus := float64(c.step.config.MilliCPUs) / 1000
		if cpus == 0 {
			cpus = float64(runtime.NumCPU())
		}
		charge := time.Duration(float64(cpu-c.cpu) / min(cpus, float64(max(1, runnable))))
		if runnable == 0 {
			charge = max(charge, elapsed-waited)
		}
		elapsed = min(elapsed, charge)
	}
	elapsed = max(0, elapsed)
	c.used += elapsed
	c.delayed += now.Sub(c.readAt) - elapsed
	c.cpu, c.output, c.readAt = cpu, output, now
	c.due = now.Add(c.interval())
}

// outputDelay has the running totals that say how long a program's output was held up.
type outputDelay struct {
	relayed, inPipes int
	// byWorker is how long the worker was behind, and byLoad how long the loop waited for a CPU.
	byWorker, byLoad time.Duration
}

func (st *step) outputDelay() outputDelay {
	return outputDelay{
		relayed: st.relayed, inPipes: pending(st.ours[1]) + pending(st.ours[2]),
		byWorker: st.awaitedWorker, byLoad: waitedForCPU(st.children.proc, "self"),
	}
}

// since is zero unless the program wrote enough to fill a pipe. It is zero for an endless flood too,
// which must reach its limit.
func (d outputDelay) since(earlier outputDelay) time.Duration {
	const minInFullPipe, flood = 32 << 10, 64 << 20
	if d.relayed-earlier.relayed+d.inPipes < minInFullPipe || d.relayed > flood {
		return 0
	}
	return d.byWorker - earlier.byWorker + d.byLoad - earlier.byLoad
}

func waitedForCPU(folder int, thread string) time.Duration {
	return time.Duration(numberAfter(readShort(folder, thread+"/schedstat"), " "))
}

// sampleThreads counts the step's runnable threads, and sums their time waiting for a CPU since the
// last sample.
func (c *runClock) sampleThreads(now time.Time) (runnable int, growth time.Duration) {
	waited := make(map[int]time.Duration, len(c.waited))
	for _, pid := range c.step.processes() {
		tasks, _ := openFolder(c.step.children.proc, strconv.Itoa(pid)+"/task")
		threads, _ := listNumbers(tasks) // none, if it has just ended
		for _, thread := range threads {
			name := strconv.Itoa(thread)
			stat := readShort(tasks, name+"/stat")
			state := string(stat[bytes.LastIndexByte(stat, ')')+1:])
			if strings.HasPrefix(state, " R") {
				runnable++
			}
			gone := state == "" || strings.HasPrefix(state, " Z") || strings.HasPrefix(state, " X")
			if pid == c.step.process.pid && !gone {
				c.seenAlive = now
			}
			waited[thread] = waitedForCPU(tasks, name)
			growth += max(0, waited[thread]-c.waited[thread])
		}
		release(&tasks)
	}
	c.waited = waited
	return runnable, growth
}
