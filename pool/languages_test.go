package pool_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

type files = map[string]string

func TestProgramsRunAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	p := newPool(t, "languages")
	for name, job := range map[string]jobs.Job{
		"java, any class": {Language: "java", Code: "\uFEFFpackage a.b; // public class No\nimport org.javatuples.*;\nclass Helper {}\n" +
			`public final class Solution { public static void main(String[] a) { System.out.println(Pair.with(Other.WORD, "}").getValue0()); } }`,
			Files: files{"Other.java": `package a.b; class Other { static String WORD = "ök"; }`}},
		"c++, more sources": {Language: "c++", Code: "#include <cstdio>\n#include \"inline.cpp\"\nconst char *word(); int main() { puts(word()); }",
			Files:       files{"lib/word.cpp": "const char *word() { return WORD; }", "inline.cpp": "int once;", "generator.cpp": "int main() {}"},
			CompileArgs: []string{`-DWORD="ök"`}},
		"c, more sources": {Language: "c", Code: "#include <stdio.h>\nint one(int); int main(int n, char **a) { puts(a[one(n)]); }",
			Files: files{"one.c": "#include <math.h>\nint one(int n) { return sqrt(n); }"}, Args: []string{"ök"}},
		"go, any package": {Language: "golang", Code: "package solution\nimport \"fmt\"\nfunc main() { fmt.Println(word) }",
			Files: files{"word.go": "package main\nvar word string"}, CompileArgs: []string{"-ldflags=-X main.word=ök"}},
		"rust, an edition": {Language: "rs", Code: `mod word; fn main() { let async = word::WORD; println!("{}", async); }`,
			Files: files{"word.rs": `pub const WORD: &str = "ök";`}, CompileArgs: []string{"--edition=2015", "-Copt-level=0"}},
		"javascript, a module":  {Language: "js", Code: "import { argv } from 'process'\nconsole.log(await argv[2])", Args: []string{"ök"}},
		"javascript, not one":   {Language: "node", Code: "// import x from 'y'\nconst f = async () => await 1;\nword = 'ök'; console.log(word)"},
		"typescript, imports":   {Language: "ts", Code: "import * as rl from 'readline';\nimport { word } from './w';\nlet r: rl.Interface; console.log(word)", Files: files{"w.ts": "export const word = 'ök'"}},
		"typescript, MultiPL-E": {Language: "ts", Code: "declare var require: any;\nconst process = require('process'); process.stdout.write('ök\\n')"},
		"php, no tag":           {Language: "php", Code: `echo $argv[1], $argv[2] == "-v" ? "\n" : "";`, Args: []string{"ök", "-v"}},
		"ruby":                  {Language: "ruby", Code: "require 'test/unit/assertions'; puts gets[0, 2]", Stdin: "ökay"},
		"perl":                  {Language: "perl", Code: "use Test::Deep::NoTest; use Word; print $word;", Files: files{"Word.pm": `$word = "ök\n";`}},
		"lua":                   {Language: "lua", Code: "require('luaunit'); print(arg[1])", Args: []string{"ök"}},
		"bash, from Windows":    {Language: "shell", Code: "\uFEFFif true; then\r\n echo ök\r\nfi\r\n"},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, "ök\n", p.stdout(t, inBatch(job))) })
	}
	t.Run("assertions are checked", func(t *testing.T) {
		for language, code := range map[string]string{
			"java": "class Problem { public static void main(String[] a) { assert 1 + 1 == 3; } }", "php": "<?php assert(1 + 1 == 3);",
		} {
			assert.Contains(t, p.expect(t, jobs.Failed, inBatch(jobs.Job{Language: language, Code: code})).Stderr, "AssertionError")
		}
	})
	t.Run("what is no program fails to compile", func(t *testing.T) {
		p.expect(t, jobs.CompileFailed, inBatch(jobs.Job{Language: "go", Code: "package library"}))
		p.expect(t, jobs.CompileFailed, inBatch(jobs.Job{Language: "ts", Code: "const n: number = 'a'"}))
	})
}

// stamping adds a language whose compiler is the shell, so that no large image is needed.
func stamping(_ *pool.Config, d *sandbox.Definition) {
	d.Languages = map[string]sandbox.Language{"stamp": {
		File: "source", Compile: []string{"sh", "{file}"}, Artifacts: []string{"out"}, Run: []string{"sh", "{dir}/out"},
	}}
}

func TestJobsShareABuildAndCannotSpoilIt(t *testing.T) {
	t.Parallel()
	p := newPool(t, "python", stamping)
	// Each build is a different program, which prints the same in every run.
	const code = `echo "echo $(cat /proc/sys/kernel/random/uuid); echo 'echo spoiled' > out" > out`
	job := inBatch(jobs.Job{Language: "stamp", Code: code})
	first, second := p.expect(t, jobs.Succeeded, job), p.expect(t, jobs.Succeeded, job)
	assert.Equal(t, first.Stdout, second.Stdout)
	assert.Equal(t, []bool{false, true}, []bool{first.Compile.Cached, second.Compile.Cached})
	assert.Positive(t, first.Compile.CPUMS)

	job.Code, job.CompileTimeoutSeconds = "sleep 99", 0.2
	assert.Equal(t, jobs.TimedOut, p.expect(t, jobs.CompileFailed, job).Compile.Status)
}

func TestCompilersStartWarmAndBuildTheSamePrograms(t *testing.T) {
	t.Parallel()
	p := newPool(t, "languages")
	for language, code := range map[string]string{
		"cpp":  "#include <bits/stdc++.h>\n#include <bits/stdc++.h>\nint main() { std::cout << %s; }",
		"go":   "package main\nimport (\"fmt\"; _ \"net/http\")\nfunc main() { fmt.Print(%s) }",
		"java": "class A { public static void main(String[] a) { System.out.print(%s); } }",
	} {
		t.Run(language, func(t *testing.T) {
			printing := func(value string) jobs.Job {
				return inBatch(jobs.Job{Language: language, Code: fmt.Sprintf(code, value)})
			}
			for n := 0; ; n++ {
				require.Equal(t, strconv.Itoa(n), p.stdout(t, printing(strconv.Itoa(n))))
				if p.warm(t, language) {
					break
				}
				require.Less(t, n, 40, "the compiler stays cold")
				time.Sleep(time.Duration(n) * time.Second)
			}
			assert.Contains(t, p.expect(t, jobs.CompileFailed, printing("missing")).Stderr, "missing")
		})
	}
}

// warm reports whether one of the pool's containers has the language's layer.
func (f fixture) warm(t *testing.T, language string) bool {
	file := map[string]string{"cpp": "bits/stdc++.h.gch", "go": "link.cfg", "java": "javac.jsa"}[language]
	return slices.ContainsFunc(testenv.Containers(t, f.instance), func(id string) bool {
		return testenv.Exec(id, "test", "-s", "/sandq-warm/"+file).Run() == nil
	})
}
