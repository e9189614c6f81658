package inside

import (
	"errors"
	"io/fs"
)

// IsMissing reports whether a path led to nothing.
func IsMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrNotFolder)
}

// IsLimit reports whether a call met a limit of the sandbox's or of sandq's.
func IsLimit(err error) bool {
	return errors.Is(err, ErrNoSpace) || errors.Is(err, ErrTooLarge) || errors.Is(err, ErrBusy)
}
