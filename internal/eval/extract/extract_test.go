package extract_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/eval/extract"
	"github.com/sandq/sandq/internal/eval/source"
)

// md lets a test write fences as ´´´.
func md(text string) string { return strings.ReplaceAll(text, "´", "`") }

const answer = "def f(x):\n    return x\n"

func TestTheFunctionIsFoundInRepliesAsModelsWriteThem(t *testing.T) {
	for name, reply := range map[string]string{
		"bare":                  answer,
		"fenced":                "Sure!\n\n´´´python\n" + answer + "´´´\nThis works.",
		"no language":           "´´´\n" + answer + "´´´",
		"CRLF and a capital":    strings.ReplaceAll("´´´Python3\n"+answer+"´´´\n", "\n", "\r\n"),
		"tildes":                "~~~py\n" + answer + "~~~",
		"never closed":          "´´´python\n" + answer,
		"opened by the prompt":  answer + "´´´\nUse it so:\n´´´python\nf(1)\n´´´",
		"after a sentence":      "Here it is: ´´´python\n" + answer + "´´´",
		"closed on its line":    "´´´python\ndef f(x):\n    return x´´´",
		"in a list":             "1. Write:\n   ´´´python\n   def f(x):\n       return x\n   ´´´\n",
		"a draft in reasoning":  "<think>\n´´´python\ndef f(x): return 0\n´´´\nNo.</think>\n´´´python\n" + answer + "´´´",
		"reasoning, no fences":  "Hmm.\n´´´python\ndef f(x): return 0\n´´´\n</think>\n<answer>\n" + answer + "</answer>",
		"corrected":             "´´´python\ndef f(x): return 0\n´´´\nOops:\n´´´python\n" + answer + "´´´",
		"snippets around it":    "´´´bash\npip install x\n´´´\n´´´python\n" + answer + "´´´\n´´´python\nprint(f(2))\n´´´\n´´´\n2\n´´´",
		"a stub in an example":  "´´´python\n" + answer + "´´´\n´´´python\ndef f(x):\n    ...\nprint(f(2))\n´´´",
		"examples in the block": "´´´python\n" + answer + "y = f(int(input()))\nz = y + 1\nassert f(\n1) == 2\nif __name__ == '__main__':\n    main()\n´´´",
		"prose and no fences":   "Here is the function you asked for:\n\n" + answer + "\nIt returns its argument, as asked.",
	} {
		code := extract.Program(md(reply), extract.Task{Language: "python", Entry: "f"})
		assert.Equal(t, strings.TrimSpace(answer), strings.TrimSpace(code.Text), name)
	}
}

func TestWhatTheFunctionNeedsIsKept(t *testing.T) {
	task := extract.Task{Language: "python", Entry: "f", Prompt: "import re\ndef f(x):\n    '''Doc.'''\n"}
	text := func(reply string) string { return extract.Program(md(reply), task).Text }
	assert.Equal(t, task.Prompt+"    return x\n", text("´´´python\n    return x\n´´´"))
	assert.Equal(t, task.Prompt+"    return x", text("    return x"))
	assert.Equal(t, task.Prompt+"    y = x\n    return y", strings.TrimSpace(text("´´´python\ny = x\nreturn y\n´´´")))
	whole := "N = 1\n@cache\ndef f(x):\n    '''\n    ´´´\n    f(1)\n    ´´´\nprint(f(1))\n    '''\n    return g(x)\nM = 2\n"
	assert.Equal(t, task.Prompt+"\nimport os\n\ndef g(x): pass\n\n"+md(whole),
		text("´´´python\nimport os\n´´´\n´´´python\n"+whole+"´´´\n´´´python\ndef g(x): pass\n´´´\n´´´python\ndef unused(): pass\n´´´"))
	assert.Regexp(t, `^from __future__ import annotations\nimport re`, text("´´´\nfrom __future__ import annotations\n"+answer+"´´´"))
	assert.NotContains(t, text("<think>´´´python\n"+answer+"´´´"), "return", "reasoning that never ends has no answer")
}

func TestAWholeProgramIsTheLastBlockThatReadsAndWrites(t *testing.T) {
	program := "#include <iostream>\nint main() { int n; std::cin >> n; std::cout << n; }\n"
	code := extract.Program(md("´´´\ndp[i] = 1\n´´´\n´´´c++\n"+program+"´´´\n´´´bash\necho 1 | ./a.out < /dev/stdin\n´´´\n´´´\n1\n´´´"), extract.Task{})
	assert.Equal(t, []string{program, "cpp"}, []string{code.Text, code.Language})
}

func TestAMainOfTheModelsOwnIsDropped(t *testing.T) {
	code := extract.Program(md("´´´cpp\nint f() { return '{'; }\nint main() {\n  puts(\"}\"); // }\n}\nint g();\n´´´"),
		extract.Task{Language: "cpp", Entry: "f", Prompt: "#include<vector>\nint f() {\n"})
	assert.Equal(t, "#include<vector>\nint f() { return '{'; }\n\nint g();\n", code.Text)
}

func TestAReplyThatIsCutOffInItsExamplesKeepsItsFunction(t *testing.T) {
	for _, c := range []struct{ language, function, example, closing string }{
		{"cpp", "int f() { return 1; }\n", "int main() {\n  assert(f() == ", ""},
		{"go", "func f() int { return 1 }\n", "func TestF(t *testing.T) {\n\tif f() != 1 {\n\t\tt.Error(\"f gave {", ""},
		{"rust", "fn f() -> i32 { 1 }\n", "#[cfg(test)]\nmod tests {\n    #[test]\n    fn one() {", ""},
		{"java", "class Problem {\n  static int f() { return 1; }\n", "  public static void main(String[] args) {\n    f(", "}"},
		{"javascript", "function f() { return 1; }\n", "console.log(f(", ""},
		{"python", "def f():\n    return 1\n", "print(f(", ""},
	} {
		code := extract.Program(md("´´´"+c.language+"\n"+c.function+c.example), extract.Task{Language: c.language, Entry: "f"})
		assert.Equal(t, strings.Fields(c.function+c.closing), strings.Fields(code.Text), c.language)
	}
	unfinished := "class Problem {\n  static int f() {\n    return 1;"
	assert.Equal(t, unfinished, extract.Program(md("´´´java\n"+unfinished), extract.Task{Language: "java", Entry: "f"}).Text, "the answer itself is never mended")
}

func FuzzProgram(f *testing.F) {
	for _, seed := range []string{md("´´´python\n" + answer + "f('\\\n´´´"), "</think>func main() { /* `", "import (\n\"a\"\n)\nfunc f() {'"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		for _, language := range []string{"", "python", "cpp", "java", "go", "rust", "javascript", "bash", "php", "lua"} {
			require.Len(t, source.Mask(reply, language), len(reply))
			code := extract.Program(reply, extract.Task{Language: language, Entry: "f"})
			require.NotContains(t, code.Text, "</think>")
			require.Contains(t, source.GoFile(source.GoImports(code.Text)), "package main")
		}
	})
}
