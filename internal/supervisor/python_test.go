package supervisor

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAProgramWithNoWayRoundStdoutIsBuffered(t *testing.T) {
	for code, want := range map[string]string{
		"import io, os, sys\nif os.path.exists('in.txt'): sys.stdin = open('in.txt')\nos.read(0, os.fstat(0).st_size)": "True",
		"import sys, os\nos.write(1, b'')": "False",
		"import os as system":              "False",
		"from os import _exit":             "False",
		"print(1)":                         "True",
		"import sys, math as m\r\nfrom collections.abc import (Set,\n Sized)\ndata = open(0).read()": "True",
		"def f():\n    yield from g()\n    import heapq # os is not meant":                           "False",
		"import sys, \\\n subprocess":        "False",
		"if 1: import math; import ctypes":   "False",
		"from helper import run":             "False",
		"from . import sibling":              "False",
		"import random; random._os._exit(0)": "False",
		"open('/dev/stdout', 'w')":           "False",
		"exec(input())":                      "False",
	} {
		assert.Equal(t, want+"\n", python(t, "from _sandq.printing import is_contained; print(is_contained(sys.argv[1].encode()))", code), code)
	}
}

func TestOnlyConstantMemoryMovesToHugePages(t *testing.T) {
	const (
		head = "00400000-0041f000 r--p 00000000 00:2a 77 /usr/bin/python3\n"
		code = "0041f000-006cf000 r-xp 0001f000 00:2a 77 /usr/bin/python3\n"
	)
	for maps, want := range map[string]string{
		head + code + "006cf000-00940000 r--p 002cf000 00:2a 77 /usr/bin/python3\n": "400000 600000",
		head + code + "006cf000-00940000 rw-p 002cf000 00:2a 77 /usr/bin/python3\n": "400000",
		head + code + "006cf000-00940000 ---p 002cf000 00:2a 77 /usr/bin/python3\n": "400000",
		head + code + "006cf000-00940000 r--p 00000000 00:2a 78 /usr/lib/other\n":   "400000",
		head + code + "006d0000-00940000 r--p 002cf000 00:2a 77 /usr/bin/python3\n": "",
		code + "006cf000-00940000 r--p 002cf000 00:2a 77 /usr/bin/python3\n":        "600000",
		"00400000-00800000 r-xp 00000000 00:00 0\n":                                 "",
	} {
		got := python(t, "from _sandq.huge_pages import constant_pages; print(*(f'{page:x}' for page in constant_pages(sys.argv[1], 0x500000)))", maps)
		assert.Equal(t, want+"\n", got, maps)
	}
}

// python runs code of our own beside the supervisor's package.
func python(t *testing.T, code, argument string) string {
	t.Helper()
	command := exec.Command("python3", "-B", "-c", "import sys; "+code, argument)
	command.Dir = "python"
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestARawDisplayIsItsOwnForms(t *testing.T) {
	assert.Equal(t, "plain\n[{'text/latex': 'x', 'text/plain': 'plain'}, {'text/latex': 'y'}]\n", python(t, `from _sandq import display, outputs
kept = outputs.Outputs()
display.show = kept.display
display.display({"text/latex": "x", "text/plain": "plain"}, {"text/latex": "y"}, raw=True)
print(kept.displays)`, ""))
}

// Whatever the text, rewriting ends and keeps each line's number. Plain Python is left as it is.
func FuzzCellSyntax(f *testing.F) {
	f.Add("x = !ls \\\n -l\n'''\n!a\n'''\n(1\n%b)\n%time f('\n")
	f.Fuzz(func(t *testing.T, source string) {
		if len(source) > 4096 || strings.ContainsRune(source, 0) {
			return
		}
		python(t, `import os, random
from _sandq.syntax import to_python
random.seed(1)
plain = open(os.__file__).read()
assert to_python("!ls\n" + plain).endswith("\n" + plain)
given = sys.argv[1]
for text in [given] + ["".join(random.choices(given or " ", k=40)) for _ in range(500)]:
    assert to_python(text).count("\n") == text.count("\n") or text.lstrip().startswith("%%"), repr(text)`, source)
	})
}
