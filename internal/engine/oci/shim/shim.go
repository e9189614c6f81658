// Package shim runs functions as root, or as root of a user namespace.
//
// A Go process cannot enter a user namespace, and the program that imports sandq is not ours to start
// again. So each process has one shim: a copy of its executable that never gets past [Serve]. The shim
// is also the parent of the process's containers, and outlives it long enough to clean up.
package shim

import (
	"context"
	"encoding/json"
	"os"
)

type function func(ctx context.Context, input json.RawMessage, files []*os.File) (any, error)

var (
	// functions is complete before Serve.
	functions = map[string]function{}
	// inside is set in the shim.
	inside bool
)

// Register returns a function that runs f in the shim. Call it to initialise a package's variable.
//
// Input and output cross as JSON, an error as its text, and files as copies that are closed when f
// returns. f's context ends with the caller's, or with the caller itself; the caller still waits for f.
// f must name files by absolute paths, and start processes only with [Spawn].
func Register[In, Out any](
	name string, f func(context.Context, In, []*os.File) (Out, error),
) func(context.Context, In, ...*os.File) (Out, error) {
	functions[name] = func(ctx context.Context, input json.RawMessage, files []*os.File) (any, error) {
		var in In
		if err := json.Unmarshal(input, &in); err != nil {
			return nil, err
		}
		return f(ctx, in, files)
	}
	return func(ctx context.Context, in In, files ...*os.File) (out Out, err error) {
		if inside {
			return f(ctx, in, files)
		}
		err = call(ctx, name, in, files, &out)
		return out, err
	}
}

var removeAll = Register("remove", func(_ context.Context, path string, _ []*os.File) (struct{}, error) {
	return struct{}{}, removeTree(path)
})

// RemoveAll is [os.RemoveAll] for files that may belong to subordinate ids.
func RemoveAll(ctx context.Context, path string) error {
	_, err := removeAll(ctx, path)
	return err
}

// Mapping says which users and groups the shim has.
type Mapping struct {
	// Rootless is set unless the shim is the host's root.
	Rootless bool
	// UIDs and GIDs count the ids from 0 on. With only one, the user's own, all files belong to 0.
	UIDs, GIDs int
}
