package pool_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

func verdicts(result jobs.Result) (summary []string) {
	for _, test := range result.Tests {
		if test.Passed {
			summary = append(summary, "passed")
		} else {
			summary = append(summary, string(test.Status))
		}
	}
	return summary
}

func TestCasesAreJudgedOneByOne(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	// Each case's stdin is its program.
	judge := func(expected string, programs ...string) jobs.Job {
		job := jobs.Job{Code: "exec(input())", RunTimeoutSeconds: 0.5}
		for _, program := range programs {
			job.Tests = append(job.Tests, jobs.Test{Stdin: program, ExpectedStdout: expected})
		}
		return job
	}

	t.Run("a wrong answer succeeds without passing", func(t *testing.T) {
		result := p.expect(t, jobs.Succeeded, inBatch(judge("1 2", `print("1 2 ", end="\r\n")`, "print(1); print(2)", "print(1, 2)")))
		assert.Equal(t, []string{"passed", "succeeded", "passed"}, verdicts(result))
		assert.False(t, *result.Passed)
		assert.Equal(t, "1\n2\n", result.Stdout)
		assert.Positive(t, result.Tests[0].MaxRSSBytes)
	})
	t.Run("the status is the first failure's, and each case has its own limits", func(t *testing.T) {
		job := inBatch(judge("ok", "print('no')", "while 1: pass", "print('ok'); exit(1)", "while 1: print('x' * 999)", "print('ok')"))
		assert.Equal(t, []string{"succeeded", "timed_out", "failed", "output_limit_exceeded", "passed"}, verdicts(p.expect(t, jobs.TimedOut, job)))
		job.StopOnFailure = true
		assert.Equal(t, []string{"succeeded"}, verdicts(p.expect(t, jobs.Succeeded, job)))
	})
	t.Run("cut output is never judged as if whole", func(t *testing.T) {
		job := inBatch(judge("aa", "print('a' * 9, end='')"))
		job.MaxOutputBytes, job.OnOutputLimit = 2, jobs.OutputTruncate
		assert.False(t, *p.expect(t, jobs.Succeeded, job).Passed)
	})
	t.Run("an answer longer than the sandbox's cap can pass", func(t *testing.T) {
		assert.True(t, *p.expect(t, jobs.Succeeded, inBatch(judge(strings.Repeat("a", 2<<20), "print('a' * (2 << 20))"))).Passed)
	})
	t.Run("the result stays bounded", func(t *testing.T) {
		job := inBatch(judge("", strings.Fields(strings.Repeat("print('x'*500000) ", 150))...))
		encoded, err := json.Marshal(p.expect(t, jobs.Succeeded, job))
		require.NoError(t, err)
		assert.Less(t, len(encoded), 1<<20)
	})
	t.Run("each case starts clean, in every scope", func(t *testing.T) {
		litter := "import os; print([f for f in os.listdir() if f != 'main.py'], os.popen(" + `"cat /proc/[0-9]*/comm"` + ").read().count('sleep')); os.system('touch x; sleep 300 &')"
		job := judge("['given'] 0", litter, litter, litter)
		job.Files, job.RunTimeoutSeconds = map[string]string{"given": ""}, 0
		for _, placed := range []jobs.Job{job, inBatch(job), inSession("s", job)} {
			result := p.expect(t, jobs.Succeeded, placed)
			assert.True(t, *result.Passed, result.Stdout)
		}
	})
}

func TestFilesGoInAndComeOut(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python")
	job := jobs.Job{
		Command:     []string{"./bin/run"},
		Files:       map[string]string{"bin/run": "#!/bin/sh\nmkdir -p out/deep; cp in.bin out/deep/copy.bin; echo text > out/a.txt; mkfifo out/fifo; ln -s /dev/zero out/zero; ln -s /etc out/etc; exit 1"},
		FilesBase64: map[string][]byte{"in.bin": {0, 255, 1}},
		Collect:     []string{"out/**", "out/etc/*", "out/*.txt", "missing"},
	}
	for _, placed := range []jobs.Job{inBatch(job), inSession("s", job)} {
		result := p.expect(t, jobs.Failed, placed)
		assert.Equal(t, map[string]string{"out/a.txt": "text\n"}, result.Files)
		assert.Equal(t, map[string][]byte{"out/deep/copy.bin": {0, 255, 1}}, result.FilesBase64)
		assert.False(t, result.Truncated)
	}

	tooMuch := inBatch(jobs.Job{Code: "truncate -s 1T sparse; echo ok > small", Language: "sh", Collect: []string{"s*"}})
	result := p.expect(t, jobs.Succeeded, tooMuch)
	assert.Equal(t, map[string]string{"small": "ok\n"}, result.Files)
	assert.Contains(t, result.Error, `"sparse" would take the files past 64MiB`)
	assert.True(t, result.Sandbox.Reused)

	tooMuch.Code = "for i in $(seq 1001); do : > s$i; done"
	assert.Len(t, p.expect(t, jobs.Succeeded, tooMuch).Files, limits.MaxFiles)
}

func TestEveryLanguageCompilesOnceAndRunsUnderASmallerBudget(t *testing.T) {
	t.Parallel()
	p := newPool(t, "languages", func(_ *pool.Config, d *sandbox.Definition) {
		d.Languages = map[string]sandbox.Language{
			"endless": {File: "source", Compile: []string{"sleep", "300"}, Artifacts: []string{"x"}, Run: []string{"true"}},
			"pl":      {File: "main.pl", Run: []string{"perl", "-l", "{file}"}},
		}
	})
	doubles := func(language, code string) jobs.Job {
		return jobs.Job{
			Language: language, Code: code, Budget: limits.Budget{Memory: 64 * limits.MiB},
			Tests: []jobs.Test{{Stdin: "2\n", ExpectedStdout: "4"}, {Stdin: "21\n", ExpectedStdout: "42"}},
		}
	}
	const c = "#include <stdio.h>\nint main() { int n; scanf(\"%d\", &n); printf(\"%d\\n\", 2 * n); }"
	for language, code := range map[string]string{
		"c":          c,
		"cpp":        "#include <bits/stdc++.h>\nint main() { int n; std::cin >> n; std::cout << 2 * n; }",
		"javascript": `console.log(2 * require("fs").readFileSync(0, "utf8"))`,
		"go":         "package main\nimport \"fmt\"\nfunc main() { var n int; fmt.Scan(&n); fmt.Println(2 * n) }",
		"java":       "public class Main { static class In { int n = new java.util.Scanner(System.in).nextInt(); } public static void main(String[] a) { System.out.println(2 * new In().n); } }",
		"rust":       `fn main() { let mut s = String::new(); std::io::stdin().read_line(&mut s).unwrap(); println!("{}", 2 * s.trim().parse::<i32>().unwrap()); }`,
		"pl":         "print 2 * <STDIN>;",
		"perl":       "print 2 * <STDIN>;",
		"rb":         "puts 2 * gets.to_i",
		"php":        "<?php echo 2 * (int) fgets(STDIN);",
		"lua":        "print(2 * io.read('n'))",
		"ts":         `const name: string = require("fs").readFileSync(0, "utf8"); console.log(2 * +name)`,
	} {
		t.Run(language, func(t *testing.T) {
			assert.Equal(t, []string{"passed", "passed"}, verdicts(p.expect(t, jobs.Succeeded, inBatch(doubles(language, code)))))
		})
	}
	t.Run("in the other scopes", func(t *testing.T) {
		assert.True(t, *p.expect(t, jobs.Succeeded, doubles("c", c)).Passed)
		assert.Equal(t, "6\n", p.stdout(t, inSession("s", jobs.Job{Language: "c", Code: c, Stdin: "3"})))
	})
	t.Run("the compiler's message comes back", func(t *testing.T) {
		result := p.expect(t, jobs.CompileFailed, inBatch(doubles("c", "int main() { return missing; }")))
		assert.Contains(t, result.Stderr, "main.c:1")
		assert.False(t, *result.Passed || result.Started)
	})
	t.Run("a compile that never ends has a deadline", func(t *testing.T) {
		job := inBatch(doubles("endless", "x"))
		job.CompileTimeoutSeconds = 0.2
		assert.Equal(t, jobs.TimedOut, p.expect(t, jobs.CompileFailed, job).Compile.Status)
	})
}
