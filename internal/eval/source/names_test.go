package source

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var needs = map[string]string{
	"def f(a: T, b=N):\n    c, d = g(a), a.size\n    return len(c + d + b)": "N T g",
	"r = f(k=1)\nif g(r): pass\nwhile N: r -= 1":                            "N f g k",
	"from a.b import c as d\nimport e\nfor i, j in d(e): T[i] = j":          "T",
	"def f():\n    global n\n    n = 1":                                     "n",
}

func TestFreeNamesAreThoseThatCodeNeedsFromElsewhere(t *testing.T) {
	for code, free := range needs {
		assert.Equal(t, strings.Fields(free), slices.Sorted(maps.Keys(Free(code))), code)
	}
	assert.Equal(t, []string{"a", "c", "d"}, Imports("import a.b as x, c\nfrom d.e import f\n'''\nimport g\n'''\n  import h"))
}

func TestWordsLeaveOutAttributes(t *testing.T) {
	words := Words("input().split(re.I) + eval('gcd(1.5)')")
	assert.True(t, words["input"] && words["re"] && words["gcd"])
	assert.False(t, words["split"] || words["I"])
}

func FuzzFree(f *testing.F) {
	for code := range needs {
		f.Add(code)
	}
	f.Fuzz(func(t *testing.T, code string) {
		for _, name := range slices.AppendSeq(Imports(code), maps.Keys(Free(code))) {
			require.NotEmpty(t, name)
		}
	})
}
