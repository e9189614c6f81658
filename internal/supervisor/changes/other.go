//go:build !linux

package changes

import (
	"errors"
	"io"
)

// Pack needs Linux.
func Pack(io.Writer, ...Tree) error { return errors.ErrUnsupported }

// Unpack needs Linux.
func Unpack(*Reader, Target) error { return errors.ErrUnsupported }
