// Package docs_test checks that what the manual points to exists.
package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/testenv"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
	citedTest   = regexp.MustCompile("`(Test(?:[A-Z][a-z0-9]*){2,}|Fuzz\\w+)`") // one word is a benchmark's class, such as TestCases
	definedTest = regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(`)
)

func filesEndingIn(t *testing.T, suffix string) (paths []string) {
	t.Helper()
	require.NoError(t, fs.WalkDir(os.DirFS(testenv.Root()), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		} else if strings.HasSuffix(path, suffix) {
			paths = append(paths, path)
		}
		return err
	}))
	require.NotEmpty(t, paths)
	return paths
}

// captures returns the pattern's first group at each match.
func captures(pattern *regexp.Regexp, text string) (groups []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		groups = append(groups, match[1])
	}
	return groups
}

// anchors names a page's headings as GitHub does.
func anchors(t *testing.T, page string) (names []string) {
	t.Helper()
	for _, title := range captures(heading, codeBlock.ReplaceAllString(testenv.RepositoryFile(t, page), "")) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkLeadsToAFileAndItsHeading(t *testing.T) {
	for _, page := range filesEndingIn(t, ".md") {
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(testenv.RepositoryFile(t, page), ""), "")
		for _, target := range captures(link, prose) {
			if strings.Contains(target, "://") {
				continue
			}
			path, anchor, _ := strings.Cut(target, "#")
			file := page
			if path != "" {
				file = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(filepath.Join(testenv.Root(), file)); assert.NoError(t, err, "a link in %s", page) && anchor != "" {
				assert.Contains(t, anchors(t, file), anchor, "%s links to %s", page, target)
			}
		}
	}
}

// The security pages name a test as the evidence for each control.
func TestEveryTestThatAPageNamesExists(t *testing.T) {
	var defined []string
	for _, file := range filesEndingIn(t, "_test.go") {
		defined = append(defined, captures(definedTest, testenv.RepositoryFile(t, file))...)
	}
	for _, page := range filesEndingIn(t, ".md") {
		for _, name := range captures(citedTest, testenv.RepositoryFile(t, page)) {
			assert.True(t, slices.Contains(defined, name), "%s names %s", page, name)
		}
	}
}
