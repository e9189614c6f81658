package cli

import (
	"bytes"
	"context"
	"fmt"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandq/sandq/limits"
	"github.com/sandq/sandq/sandbox"
)

const blankImage = "sandq-blank:local"

// makeMachine turns the built-in sandbox into a machine for jobs that bring their own images.
func (a *App) makeMachine(ctx context.Context, builtIn *sandbox.Definition, needsOwnImage bool) error {
	machine := sandbox.DefaultMachine(builtIn.Name)
	machine.Image, machine.AllowedImages, machine.Spares = builtIn.Image, []string{"**"}, new(0)
	machine.Budget.Memory, machine.MemoryCeiling, machine.OutputCeiling = 2*limits.GiB, 8*limits.GiB, limits.MaxOutput
	*builtIn = machine
	if needsOwnImage || a.Image != "" {
		return nil
	}
	// A sandbox must have an image, but none need be pulled.
	builtIn.Image = blankImage
	archive, err := blankArchive()
	if err == nil {
		_, err = sandbox.ImportImages(ctx, *builtIn, a.Host(), archive, "")
	}
	if err != nil {
		return fmt.Errorf("making the image %s: %w", blankImage, err)
	}
	return nil
}

// blankArchive holds an image with no files, whose id is always the same.
func blankArchive() (*bytes.Buffer, error) {
	const endOfTar = 1024
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	image, err = mutate.AppendLayers(image, static.NewLayer(make([]byte, endOfTar), types.DockerUncompressedLayer))
	if err != nil {
		return nil, err
	}
	tag, err := name.NewTag(blankImage)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	return &archive, tarball.Write(tag, image, &archive)
}
