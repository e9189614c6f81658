package pool_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
)

// spawning runs commands until the zygote spawns them. A fork's faults tell the two apart.
func (f fixture) spawning(t *testing.T, batch string) {
	t.Helper()
	parentsFaults := inBatch(sh("cut -d' ' -f10 /proc/$PPID/stat"))
	parentsFaults.Batch = batch
	var last string
	for range 40 {
		faults := f.stdout(t, parentsFaults)
		if faults == last {
			return
		}
		last = faults
	}
	t.Fatal("the zygote still forks")
}

func TestASpawnedCommandBehavesAsAForkedOne(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", slots(1))
	for name, job := range map[string]jobs.Job{
		"its process": sh(`ls /proc/$$/fd; pwd; umask; env; cat /proc/$$/oom_score_adj /proc/$$/limits
			grep -E '^(Sig[BIC]|Cap|NoNew|Seccomp)' /proc/$$/status; cut -d' ' -f1,5,6 /proc/$$/stat | sed "s/$$/self/g"`),
		"input and status":  {Code: "cat - given; echo $NAME >&2; exit 3", Language: "sh", Stdin: "in", Env: map[string]string{"NAME": "x"}, Files: map[string]string{"given": "file"}},
		"its own PATH":      {Command: []string{"tool"}, Env: map[string]string{"PATH": "/tmp/job/bin"}, Files: map[string]string{"bin/tool": "#!/bin/sh\necho found"}},
		"a signal":          sh("kill -SEGV $$"),
		"a missing command": {Command: []string{"no-such-command"}},
		"not executable":    {Command: []string{"./text"}, Files: map[string]string{"text": "text"}},
		"too long":          {Command: []string{"sleep", "300"}, RunTimeoutSeconds: 0.1},
		"too much output":   {Command: []string{"yes"}, MaxOutputBytes: 10},
		"its parent killed": sh("kill -KILL $PPID; exit 3"),
		"its parent paused": sh("kill -STOP $PPID; exit 3"),
	} {
		t.Run(name, func(t *testing.T) {
			job.Scope, job.Batch = jobs.ScopeBatch, name // a new container, whose first job is forked
			forked := p.run(job)
			require.True(t, forked.Status.IsVerdict(), forked.Error)
			p.spawning(t, name)
			spawned := p.run(job)
			assert.Equal(t, forked.Outcome, spawned.Outcome)
			assert.Equal(t, forked.Sandbox.Container, spawned.Sandbox.Container)
		})
	}
}

func TestASpawnedCommandLeavesNothingToTheNextJob(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	pristine := p.expect(t, jobs.Succeeded, inBatch(python(lookAround)))
	for _, code := range []string{plantEverything, attackSupervisor} {
		p.spawning(t, inBatch(jobs.Job{}).Batch)
		job := jobs.Job{Command: []string{"python3", "-c", code, "planted-secret"}, Stdin: "planted-input"}
		assert.NotContains(t, p.stdout(t, inBatch(job)), "was allowed")
		assert.Equal(t, "0\n", p.stdout(t, inBatch(python(searchOwnMemory))))
		after := p.expect(t, jobs.Succeeded, inBatch(python(lookAround)))
		assert.Equal(t, []string{pristine.Stdout, pristine.Sandbox.Container}, []string{after.Stdout, after.Sandbox.Container})
	}
}

func TestASmallBudgetIsNotSpentOnSpeed(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	job := inBatch(python(`print(any(row.split()[1] == "r-xp" and len(row.split()) == 5 for row in open("/proc/self/maps")))`))
	job.Budget.Memory = 64 * limits.MiB
	assert.Equal(t, "False\n", p.stdout(t, job), "the interpreter's code is the file's, not a copy")
}
