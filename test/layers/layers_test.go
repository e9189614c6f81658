// Package layers_test checks that imports run one way.
package layers_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

const module = "github.com/sandq/sandq/"

// layers lists folders from the top down. A package may import those of its own folder, and of later layers.
var layers = [][]string{
	{"cmd", "bench", "examples", "test"},
	{"internal/cli"},
	{"internal/api", "internal/task", "queue", "images"},
	{"internal/service", "internal/compose", "internal/eval"},
	{"internal/broker", "internal/config"},
	{"internal/batch"},
	{"internal/admit", "pool"},
	{"internal/fleet", "internal/judge", "warmpool"},
	{"sandbox", "internal/sessions"},
	{"internal/engine"},
	{"internal/build"},
	{"internal/inside"},
	{"internal/testenv"},
	{"internal/supervisor", "internal/egress", "internal/audit"},
	{"jobs", "internal/records"},
	{"limits", "internal/language", "internal/imageinfo", "internal/turns"},
	{"internal/text"},
}

// place returns the folder of layers that has the package, and how far down that is.
func place(t *testing.T, name string) (folder string, depth int) {
	t.Helper()
	for depth, folders := range layers {
		at := slices.IndexFunc(folders, func(folder string) bool { return strings.HasPrefix(name+"/", folder+"/") })
		if at >= 0 {
			return folders[at], depth
		}
	}
	require.FailNow(t, name+" is in no layer: add it to layers, and to docs/internals/architecture.md")
	return "", 0
}

func TestNoImportRunsUpward(t *testing.T) {
	listing := testenv.Output(t, "go", "list", "-C", testenv.Root(), "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	checked := 0
	for line := range strings.Lines(listing) {
		names := strings.Fields(line)
		importer := strings.TrimPrefix(names[0], module)
		folder, depth := place(t, importer)
		for _, name := range names[1:] {
			imported, ours := strings.CutPrefix(name, module)
			if !ours {
				continue
			}
			otherFolder, otherDepth := place(t, imported)
			assert.True(t, otherFolder == folder || otherDepth > depth, "%s imports %s, which is not below it", importer, imported)
			checked++
		}
	}
	assert.Greater(t, checked, 100, "imports checked")
}
