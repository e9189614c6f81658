package layers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/go-archive/compression"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/internal/engine/imagefile"
	"github.com/sandq/sandq/limits"
)

const (
	// maxImageBytes bounds an image that the disk limit does not.
	maxImageBytes   = 256 * limits.GiB
	maxDerivedBytes = 8 * limits.GiB
	// maxImageEntries bounds the files and folders of all an image's layers.
	maxImageEntries = 4_000_000
	layersAtOnce    = 3
)

// source is an image in a registry or an archive.
type source struct {
	names  []string
	config []byte
	// open returns a layer, by its place in the config. It may be compressed.
	open     func(ctx context.Context, layer int) (io.ReadCloser, error)
	pulledBy string
	most     limits.Bytes
}

// Import adds the images of an archive, and returns their names; see [imagefile.Open].
func (s *Store) Import(ctx context.Context, from io.Reader, tag string) (names []string, _ error) {
	archive, err := imagefile.Open(ctx, from, s.path(), tag)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	for _, image := range archive.Images {
		open := func(_ context.Context, layer int) (io.ReadCloser, error) {
			return io.NopCloser(image.Layers[layer]), nil
		}
		entry := source{names: image.Names, config: image.Config, open: open, most: maxImageBytes}
		if err := s.add(ctx, entry); err != nil {
			return names, fmt.Errorf("image %s: %w", image.Names[0], err)
		}
		names = append(names, image.Names...)
	}
	return names, s.Collect() // a name may have moved
}

func (s *Store) add(ctx context.Context, from source) error {
	image, err := describe(from.config)
	if err != nil {
		return err
	}
	st, err := s.stage(image)
	if err != nil {
		return err
	}
	defer st.close()
	left := &allowance{most: from.most}
	var size atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(layersAtOnce)
	for i, id := range image.Layers {
		if slices.Index(image.Layers, id) < i {
			continue
		}
		group.Go(func() error {
			layer, err := st.provide(ctx, id, func(files string) (layerRecord, error) {
				content, err := from.open(ctx, i)
				if err != nil {
					return layerRecord{}, err
				}
				defer func() { _ = content.Close() }()
				return unpackVerified(ctx, content, id, files, left)
			})
			if err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(image.Layers), err)
			}
			size.Add(int64(layer.Bytes))
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	image.Bytes, image.PulledBy = limits.Bytes(size.Load()), from.pulledBy
	for _, image.Name = range from.names {
		if err := st.publish(namesFolder, image.Name, image); err != nil {
			return err
		}
	}
	return nil
}

func describe(config []byte) (*Image, error) {
	parsed, err := v1.ParseConfigFile(bytes.NewReader(config))
	if err != nil {
		return nil, fmt.Errorf("its config is not valid: %w", err)
	}
	if parsed.OS != "" && parsed.OS != "linux" {
		return nil, fmt.Errorf("it is made for %.40q, not for Linux", parsed.OS)
	}
	if count := len(parsed.RootFS.DiffIDs); count == 0 || count > MaxLayers {
		return nil, fmt.Errorf("it has %d layers, and must have from 1 to %d", count, MaxLayers)
	}
	image := &Image{ID: digest.FromBytes(config).String(), Architecture: parsed.Architecture, Config: parsed.Config}
	image.Config.Labels = nil // they can be large, and each container's folder gets a copy
	for _, id := range parsed.RootFS.DiffIDs {
		if id.Algorithm != "sha256" {
			return nil, fmt.Errorf("its config has a layer's digest that is not SHA-256: %.100q", id)
		}
		image.Layers = append(image.Layers, id.Hex)
	}
	return image, nil
}

func unpackVerified(
	ctx context.Context, content io.Reader, id, files string, left *allowance,
) (layerRecord, error) {
	plain, err := compression.DecompressStream(content)
	if err != nil {
		return layerRecord{}, err
	}
	defer func() { _ = plain.Close() }()
	verifier := digest.NewDigestFromEncoded(digest.SHA256, id).Verifier()
	hashed := io.TeeReader(io.LimitReader(plain, int64(2*left.most+limits.MiB)), verifier)
	size, err := unpack(ctx, hashed, files, nil, left)
	if err != nil {
		return layerRecord{}, err
	}
	if _, err := io.Copy(io.Discard, hashed); err != nil { // the padding after the last entry
		return layerRecord{}, err
	}
	if !verifier.Verified() {
		return layerRecord{}, errors.New("it is damaged: it does not match its digest")
	}
	return layerRecord{Bytes: size}, nil
}
