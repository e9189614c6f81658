package supervisor

import (
	"bytes"
	"path"
	"slices"

	"github.com/sandq/sandq/internal/supervisor/wire"
	"github.com/sandq/sandq/limits"
)

// The cached copy of a compiled program may take at most 1/keptShare of the container's memory.
const keptShare = 16

// request sends a step, from Prepare to Run, in few writes and without a copy of the whole.
func (e *exchange) request(step *Step) (err error) {
	var pending []byte
	flush := func() {
		if err == nil {
			err = e.conn.write(pending)
		}
		pending = pending[:0]
	}
	layout := step.layout(&e.conn.config)
	e.conn.encode(step, &layout, e.conn.keep(step, layout.repeated(step)), func(kind wire.Kind, payload []byte) {
		if len(pending) >= 4*wire.Chunk {
			flush()
		}
		pending = wire.Append(pending, kind, e.id, payload)
	})
	flush()
	return err
}

// repeated are the files that the next step is likely to have too. A step has a harness or artifacts, never both.
func (l *layout) repeated(step *Step) []File {
	if step.Harness {
		return l.Source
	}
	return l.Artifacts
}

// keep decides whether a step's repeated files are sent, sent and cached, or already cached, and records
// what the supervisor's cache then holds.
func (c *Conn) keep(step *Step, artifacts []File) wire.Origin {
	if c.hasKept(artifacts) {
		return wire.Kept
	}
	size := 0
	for _, file := range artifacts {
		size += len(file.Data)
	}
	if size > 0 && step.Scrub && !step.Retain && limits.Bytes(size) <= c.config.Memory/keptShare {
		c.setKept(artifacts)
		return wire.SentToKeep
	}
	c.setKept(nil)
	return wire.Sent
}

func (c *Conn) setKept(artifacts []File) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept = artifacts
}

func (c *Conn) hasKept(artifacts []File) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(artifacts) > 0 && slices.EqualFunc(c.kept, artifacts, func(a, b File) bool {
		return a.Path == b.Path && bytes.Equal(a.Data, b.Data)
	})
}

// encode gives a step's frames to add, in order.
func (c *Conn) encode(step *Step, layout *layout, repeated wire.Origin, add func(wire.Kind, []byte)) {
	spec := wire.Spec{
		Mode: step.Mode, Folder: layout.Folder, Dir: path.Join(layout.Folder, step.Dir), Fresh: layout.Fresh,
		User: step.User, Given: layout.Given,
		Argv: layout.Argv, Env: step.Env, RunLimit: step.RunLimit,
		Cluttered: step.Retain || layout.Folder != wire.JobFolder || len(step.Files) > 0,
		Retain:    step.Retain, Sweep: step.OwnFolder, Scrub: step.Scrub, UsesKept: repeated == wire.Kept,
		LiveInput: step.Input != nil, LiveOutput: step.Live, MergeOutput: step.MergeOutput,
		Collect: step.Collect, CollectBytes: int64(step.CollectLimit), CollectFiles: limits.MaxFiles,
	}
	spec.Harness = step.Harness && step.Scrub && !step.Retain && len(step.Source) <= wire.MaxHarness
	if path.IsAbs(step.Dir) {
		spec.Dir = path.Clean(step.Dir)
	}
	if len(layout.Source) > 0 {
		spec.Source = layout.Source[0].Path
	}
	if step.Mode == Cell { // a placeholder: a cell's interpreter has its own argv
		spec.Argv, spec.Context = []string{"python3"}, step.Context
	}
	add(wire.Prepare, wire.Encode(&spec))

	addFiles := func(files []File, origin wire.Origin) {
		for _, file := range files {
			add(wire.File, wire.Encode(&wire.FileHeader{
				Path: file.Path, Size: int64(len(file.Data)), Executable: file.Executable, Origin: origin,
			}))
			if origin != wire.Kept {
				for chunk := range slices.Chunk(file.Data, wire.Chunk) {
					add(wire.Data, chunk)
				}
			}
		}
	}
	if !step.Harness {
		addFiles(layout.Source, wire.Sent)
	}
	addFiles(layout.repeated(step), repeated)
	addFiles(layout.Files, wire.Sent)
	if step.Input == nil {
		for chunk := range slices.Chunk(step.Stdin, wire.Chunk) {
			add(wire.Stdin, chunk)
		}
	}
	add(wire.Run, nil)
}
