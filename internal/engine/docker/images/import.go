package images

import (
	"context"
	"fmt"
	"io"

	"github.com/docker/docker/pkg/jsonmessage"

	"github.com/sandq/sandq/internal/engine/docker/daemon"
	"github.com/sandq/sandq/internal/engine/imagefile"
)

// Import loads an archive's images into the engine at an address, and returns their names. The
// archive is written anew, since older engines read no OCI archive.
func Import(ctx context.Context, baseURL string, from io.Reader, tag string) (names []string, _ error) {
	connected, err := daemon.Connect(ctx, baseURL)
	if err != nil {
		return nil, err
	}
	defer func() { _ = connected.Close() }()
	archive, err := imagefile.Open(ctx, from, "", tag)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	for i := range archive.Images {
		image := &archive.Images[i]
		if err := Load(ctx, connected, image); err != nil {
			return names, fmt.Errorf("image %s: %w", image.Names[0], err)
		}
		names = append(names, image.Names...)
	}
	return names, nil
}

// Load gives the engine one image.
func Load(ctx context.Context, connected *daemon.Engine, image *imagefile.Image) error {
	archive, writer := io.Pipe()
	defer func() { _ = archive.Close() }()
	go func() { _ = writer.CloseWithError(image.WriteDocker(writer)) }()
	reply, err := connected.ImageLoad(ctx, archive)
	if err != nil {
		return connected.Failed("loading it", err)
	}
	defer func() { _ = reply.Body.Close() }()
	return jsonmessage.DisplayJSONMessagesStream(reply.Body, io.Discard, 0, false, nil)
}
