// Package task runs agent tasks in Harbor's format: a folder with task.toml, an environment to build, tests and
// perhaps a solution. Each attempt gets a leased session of a machine sandbox. docs/agents/tasks.md describes the rules.
package task

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/limits"
)

const (
	settingsFile = "task.toml"
	largestText  = limits.MiB
)

// Task is a folder, as far as it could be read.
type Task struct {
	// Name is the folder's, or its Path if another task of the run has that name too.
	Name, Path string
	// Err is why the task cannot run.
	Err error

	settings *settings
	steps    []step
	// digest covers every file that an attempt uses.
	digest string
}

// step is one turn of the agent and its verification. Most tasks have one, with no name.
type step struct {
	name string
	// folder has its instruction.md, tests, solution and workdir.
	folder      string
	agent       phaseSettings
	verifier    verifierSettings
	minimum     map[string]float64
	healthcheck *healthcheck
	artifacts   []artifact
}

// Find reads the tasks at and below the paths, in order. It fails for a path that has none.
func Find(paths []string) (tasks []*Task, _ error) {
	seen := map[string]bool{}
	for _, given := range paths {
		if filepath.Base(given) == settingsFile {
			given = filepath.Dir(given)
		}
		if info, err := os.Stat(given); err != nil {
			return nil, err
		} else if !info.IsDir() {
			return nil, fmt.Errorf("%s is not a folder", given)
		}
		folders := findFolders(filepath.Clean(given), map[string]bool{})
		if len(folders) == 0 {
			return nil, fmt.Errorf("%s has no task: no folder there has a %s", given, settingsFile)
		}
		for _, folder := range folders {
			if real := realPath(folder); !seen[real] {
				seen[real] = true
				tasks = append(tasks, Read(folder))
			}
		}
	}
	uses := map[string]int{}
	for _, t := range tasks {
		uses[t.Name]++
	}
	for _, t := range tasks {
		if uses[t.Name] > 1 {
			t.Name = t.Path
		}
	}
	return tasks, nil
}

func realPath(name string) string {
	absolute, _ := filepath.Abs(name)
	real, _ := filepath.EvalSymlinks(absolute)
	return cmp.Or(real, absolute)
}

func exists(name ...string) bool {
	_, err := os.Stat(filepath.Join(name...))
	return err == nil
}

// findFolders follows links, since a selection of tasks is often a folder of them. What looks like a task, or
// cannot be read, is listed so that it is reported and not skipped.
func findFolders(folder string, visited map[string]bool) (found []string) {
	if info, err := os.Stat(folder); err != nil || !info.IsDir() || visited[realPath(folder)] {
		return nil
	}
	visited[realPath(folder)] = true
	entries, err := os.ReadDir(folder)
	if err != nil || exists(folder, settingsFile) || (exists(folder, "instruction.md") && exists(folder, "tests")) {
		return []string{folder}
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			found = append(found, findFolders(filepath.Join(folder, entry.Name()), visited)...)
		}
	}
	return found
}

// Read never fails: a task that cannot run has an Err.
func Read(folder string) *Task {
	absolute, _ := filepath.Abs(folder)
	t := &Task{Name: filepath.Base(absolute), Path: folder}
	err := t.read()
	if _, explained := errors.AsType[*failure](err); err != nil && !explained {
		err = fail(InvalidTask, "%v", err)
	}
	t.Err = err
	return t
}

func (t *Task) read() error {
	data, err := t.readFile(filepath.Join(t.Path, settingsFile))
	if err != nil {
		return err
	}
	if t.settings, err = parseSettings(data); err == nil {
		t.steps, err = t.settings.steps(t.Path)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", settingsFile, err)
	}
	if len(t.settings.Agents) > 0 {
		return fail(Unsupported, "the task has several agents")
	}
	for i := range t.steps {
		s := &t.steps[i]
		if err := cmp.Or(t.settings.Environment.lacking(), s.verifier.Environment.lacking()); err != nil {
			return err
		}
		if !s.separate() && !exists(s.folder, "tests", "test.sh") && !exists(t.Path, "tests", "test.sh") {
			return fmt.Errorf("%s is missing", filepath.Join(s.folder, "tests", "test.sh"))
		}
	}
	// Not the whole folder, which may be where the results go.
	t.digest, err = digestOf(t.Path, settingsFile, "instruction.md", "environment", "solution", "tests", "steps")
	return err
}

// own refuses a path that leads out of the task's folder, as by a link: a task may be a stranger's.
func (t *Task) own(name string) error {
	if relative, err := filepath.Rel(realPath(t.Path), realPath(name)); err != nil || !filepath.IsLocal(relative) {
		return fail(InvalidTask, "%s leads out of the task's folder", name)
	}
	return nil
}

func (t *Task) readFile(name string) ([]byte, error) {
	if info, err := os.Stat(name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", name)
	}
	if err := t.own(name); err != nil {
		return nil, err
	}
	return records.WholeFile(name, largestText)
}

// steps lays each step's settings over the task's.
func (s *settings) steps(folder string) (steps []step, _ error) {
	written := s.Steps
	if len(written) == 0 {
		written = []stepSettings{{}}
	}
	for _, own := range written {
		artifacts, err := parseArtifacts(slices.Concat(s.Artifacts, own.Artifacts))
		minimum, minimumErr := parseMinimum(own.MinReward)
		if err = cmp.Or(err, minimumErr); err != nil {
			return nil, err
		}
		verifier := own.Verifier
		verifier.phaseSettings = verifier.or(s.Verifier.phaseSettings)
		verifier.Env = merge(s.Verifier.Env, verifier.Env)
		verifier.EnvironmentMode = cmp.Or(verifier.EnvironmentMode, s.Verifier.EnvironmentMode)
		verifier.Environment = cmp.Or(verifier.Environment, s.Verifier.Environment)
		verifier.Collect = slices.Concat(s.Verifier.Collect, verifier.Collect)
		next := step{
			name: own.Name, folder: folder, agent: own.Agent.or(s.Agent), verifier: verifier, minimum: minimum,
			healthcheck: own.Healthcheck, artifacts: artifacts,
		}
		if own.Name != "" {
			next.folder = filepath.Join(folder, "steps", own.Name)
		}
		steps = append(steps, next)
	}
	return steps, nil
}

func (s *step) separate() bool { return s.verifier.EnvironmentMode == "separate" }

// merge gives later maps precedence.
func merge(all ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, some := range all {
		maps.Copy(merged, some)
	}
	return merged
}

// digestOf hashes the names, modes and contents of a folder's parts.
func digestOf(folder string, parts ...string) (string, error) {
	hash, files := sha256.New(), os.DirFS(folder)
	add := func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		target, _ := fs.ReadLink(files, name)
		_, _ = fmt.Fprintf(hash, "%q %q %v\n", name, target, info.Mode()&(fs.ModeType|0o100))
		if !info.Mode().IsRegular() {
			return nil
		}
		file, err := files.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		size, err := io.Copy(hash, file)
		_, _ = fmt.Fprintln(hash, size)
		return err
	}
	for _, part := range parts {
		if !exists(folder, part) {
			continue
		}
		if err := fs.WalkDir(files, part, add); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
