//go:build !linux

package shim

import (
	"context"
	"errors"
	"os"
)

// Serve does nothing: only Linux has a shim.
func Serve(...func()) {}

// IDs is that of a user with no subordinate ids.
func IDs() Mapping { return Mapping{Rootless: true, UIDs: 1, GIDs: 1} }

func removeTree(path string) error { return os.RemoveAll(path) }

func call(context.Context, string, any, []*os.File, any) error {
	return errors.New("the oci engine runs only on Linux")
}
