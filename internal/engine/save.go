package engine

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

const longestLayerStep = 15 * time.Minute

// HasLayer reports whether the container has the layer that its request named.
func (c *Container) HasLayer() bool {
	saver, ok := c.parts.Handle.(LayerSaver)
	return ok && saver.HasLayer()
}

// SaveLayer runs a step whose stdout is a tar archive, and saves that as the
// layer which the container's request named, unless it exists.
func (c *Container) SaveLayer(ctx context.Context, step supervisor.Step) error {
	saver, ok := c.parts.Handle.(LayerSaver)
	switch {
	case !ok:
		return ErrUnsupported
	case saver.HasLayer():
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, longestLayerStep)
	defer cancel()
	return saver.SaveLayer(ctx, func(archive io.Writer) error { return c.runInto(ctx, step, archive) })
}

// runInto runs a step that must succeed, and copies its stdout to a writer.
func (c *Container) runInto(ctx context.Context, step supervisor.Step, stdout io.Writer) error {
	stderr := limits.NewOutput(limits.KiB, true)
	step.Output = func(stream limits.Stream, data []byte) bool {
		if stream == limits.Stdout {
			_, _ = stdout.Write(data) // whoever reads it reports a failure
		} else {
			stderr.Write(stream, data)
		}
		return true
	}
	exit, err := c.Run(ctx, step)
	if err == nil && (exit.Cause != supervisor.Exited || exit.Code != 0 || exit.Signal != 0) {
		_, said := stderr.Text()
		return fmt.Errorf("the layer's files were not made: %q", exit.Detail+string(said))
	}
	return err
}
