package docs_test

import (
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandq/sandq/internal/testenv"
)

const index = "docs/README.md"

// formerPages were released as docs/NAME.md, so links from outside the repository use that address.
var formerPages = strings.Fields(`
	architecture benchmarks cli configuration dashboard deployment development e2b engines evaluations
	formats frameworks http images jobs judging languages machines mcp operations
	processes python queue rewards sandboxes security sessions supervisor`)

// manualPages lists the pages in the folders of docs.
func manualPages(t *testing.T) (pages []string) {
	t.Helper()
	for _, file := range filesEndingIn(t, ".md") {
		if strings.HasPrefix(path.Dir(file), "docs/") {
			pages = append(pages, file)
		}
	}
	return pages
}

func linkedFiles(t *testing.T, page string) (files []string) {
	t.Helper()
	for _, target := range captures(link, testenv.RepositoryFile(t, page)) {
		file, _, _ := strings.Cut(target, "#")
		files = append(files, path.Join(path.Dir(page), file))
	}
	return files
}

func TestEveryPageIsInTheIndex(t *testing.T) {
	listed := linkedFiles(t, index)
	for _, page := range manualPages(t) {
		assert.Contains(t, listed, page, "add a line to %s", index)
	}
}

func TestEveryFormerAddressPointsToPages(t *testing.T) {
	pages := manualPages(t)
	for _, name := range formerPages {
		pointer := "docs/" + name + ".md"
		targets := linkedFiles(t, pointer)
		assert.NotEmpty(t, targets, "%s has no link", pointer)
		for _, target := range targets {
			assert.Contains(t, pages, target, "a link in %s", pointer)
		}
	}
}

func TestOnlyTheIndexAndPointersAreOutsideAGroup(t *testing.T) {
	for _, file := range filesEndingIn(t, ".md") {
		if path.Dir(file) == "docs" && file != index {
			assert.Contains(t, formerPages, strings.TrimSuffix(path.Base(file), ".md"), "move %s into a folder of docs", file)
		}
	}
}
