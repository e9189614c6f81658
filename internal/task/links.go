package task

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/supervisor"
)

// systemFolders are too large to search, and no task asks for its answer there.
var systemFolders = strings.Fields("bin boot dev lib lib32 lib64 libx32 proc sbin sys usr var")

// links gives the target of each link that could be a task's answer, by its path.
func (m machine) links(ctx context.Context) (map[string]string, error) {
	const depth = 8
	targets := map[string]string{}
	note := func(entries []inside.Entry) {
		for i := range entries {
			if entries[i].Type == "link" {
				targets[entries[i].Path] = entries[i].Target
			}
		}
	}
	tops, err := m.Files(root).List(ctx, "/", 1)
	note(tops)
	for _, top := range tops {
		if top.Type == "folder" && !slices.Contains(systemFolders, top.Name) && !isBelow(supervisor.Program, top.Path) {
			below, _ := m.Files(root).List(ctx, top.Path, depth) // it may be too large, or change meanwhile
			note(below)
		}
	}
	return targets, err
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
		if before[name] != target && leadsToTests(path.Dir(name), target, targetOf) {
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
