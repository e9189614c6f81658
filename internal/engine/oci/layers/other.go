//go:build !linux

package layers

import (
	"archive/tar"
	"context"
	"errors"
	"io"

	"github.com/sandq/sandq/limits"
)

func extract(io.Reader, string) error                       { return errors.ErrUnsupported }
func measure(context.Context, string) (limits.Bytes, error) { return 0, errors.ErrUnsupported }
func describeMerged([]string, string) (*tar.Header, error)  { return nil, errors.ErrUnsupported }
func syncFiles(string) error                                { return errors.ErrUnsupported }
