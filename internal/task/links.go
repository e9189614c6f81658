package task

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/supervisor"
)

// systemFolders are too large to search, and no task asks for its answer there.
var systemFolders = strings.Fields("bin boot dev lib lib32 lib64 libx32 proc sbin sys usr var")

// unsearched stands in place of a target, for a folder with too many entries to list.
const unsearched = "\x00"

// links gives the target of each link that could be a task's answer, by its path.
func (m machine) links(ctx context.Context) (map[string]string, error) {
	const depth = 9
	targets := map[string]string{}
	return targets, m.searchEach(ctx, "/", depth, targets)
}

// searchEach notes a folder's own links, and then searches each of its subfolders.
func (m machine) searchEach(ctx context.Context, folder string, depth int, targets map[string]string) error {
	entries, err := m.Files(root).List(ctx, folder, 1)
	if errors.Is(err, inside.ErrTooLarge) {
		targets[folder] = unsearched
		return nil
	}
	noteLinks(entries, targets)
	for i := range entries {
		entry := &entries[i]
		system := folder == "/" && (slices.Contains(systemFolders, entry.Name) || isBelow(supervisor.Program, entry.Path))
		if err == nil && entry.Type == "folder" && depth > 1 && !system {
			err = m.search(ctx, entry.Path, depth-1, targets)
		}
	}
	return err
}

func (m machine) search(ctx context.Context, folder string, depth int, targets map[string]string) error {
	entries, err := m.Files(root).List(ctx, folder, depth)
	noteLinks(entries, targets)
	if errors.Is(err, inside.ErrTooLarge) {
		err = m.searchEach(ctx, folder, depth, targets)
	}
	if errors.Is(err, fs.ErrNotExist) { // it was removed meanwhile
		return nil
	}
	return err
}

func noteLinks(entries []inside.Entry, targets map[string]string) {
	for i := range entries {
		if entries[i].Type == "link" {
			targets[entries[i].Path] = entries[i].Target
		}
	}
}

// removeLinksToTests removes the links, other than those before, that would pass the tests' files off as an answer.
func (m machine) removeLinksToTests(ctx context.Context, before map[string]string) error {
	now, err := m.links(ctx)
	if err != nil {
		return err
	}
	known := map[string]string{}
	targetOf := func(name string) string {
		if _, seen := known[name]; !seen {
			entry, _ := m.stat(ctx, name) // what root cannot examine, the tests cannot follow
			known[name] = entry.Target
		}
		return known[name]
	}
	var found []string
	for name, target := range now {
		switch {
		case before[name] == target:
		case target == unsearched:
			return fail(Tampered, "the agent left too many entries in %.200q to search it for links to the tests", name)
		case leadsToTests(path.Dir(name), target, targetOf):
			found = append(found, name)
		}
	}
	return m.remove(ctx, found...)
}

// leadsToTests follows a path as the kernel will once the tests are there. Only a link has a target.
func leadsToTests(folder, name string, targetOf func(string) string) bool {
	const maxLinks = 40 // the kernel's bound
	at, rest := folder, strings.Split(name, "/")
	if path.IsAbs(name) {
		at = "/"
	}
	for followed := 0; len(rest) > 0 && followed <= maxLinks; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		switch next {
		case testsFolder, verifierFolder:
			return true
		case "/proc": // its links depend on who follows them; most, as for /etc/mtab, stay inside it
			return slices.Contains(rest, "root") || slices.Contains(rest, "cwd") || slices.Contains(rest, "..")
		}
		target := targetOf(next)
		if target == "" {
			at = next
			continue
		}
		followed++
		rest = append(strings.Split(target, "/"), rest...)
		if path.IsAbs(target) {
			at = "/"
		}
	}
	return false
}
