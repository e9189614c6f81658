// Package imagefile reads what `docker save` wrote, in its old and its new layout, and OCI archives.
package imagefile

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"regexp"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/go-archive/compression"
	"github.com/opencontainers/go-digest"
)

const (
	maxEntries = 100_000
	// maxDocument bounds a manifest or a config.
	maxDocument = 16 << 20
	// maxHops bounds a chain of links, or of indexes.
	maxHops = 8
)

var (
	errNotImages = errors.New("it is neither what `docker save` writes nor an OCI archive")
	errCut       = errors.New("it is cut short: copy or save it again")
)

// Image is one image of an archive. Its layers may be compressed, and are not yet verified.
type Image struct {
	// Names are canonical.
	Names  []string
	Config []byte
	// Layers has the lowest first.
	Layers []*io.SectionReader
}

// Archive is an open file of images.
type Archive struct {
	Images []Image

	file    *os.File
	entries map[string]*io.SectionReader
	links   map[string]string
}

// Open reads an archive, which may be compressed. Unless it is a plain tar file, it is first copied
// to a nameless file in the folder. tag, if not empty, replaces the names of its only image.
func Open(ctx context.Context, from io.Reader, folder, tag string) (_ *Archive, err error) {
	a := &Archive{entries: map[string]*io.SectionReader{}, links: map[string]string{}}
	defer func() {
		if err != nil {
			a.Close()
		}
	}()
	whole := plainTar(from)
	if whole == nil {
		whole, err = a.spool(ctx, from, folder)
	}
	if err == nil {
		err = a.index(whole)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errCut
	}
	if err == nil {
		err = a.findImages(tag)
	}
	return a, err
}

// Close removes the copy that Open may have made.
func (a *Archive) Close() {
	if a.file != nil {
		_ = a.file.Close()
	}
}

// plainTar returns nil unless the reader is a regular file with no compression.
func plainTar(from io.Reader) *io.SectionReader {
	file, isFile := from.(*os.File)
	if !isFile {
		return nil
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	start := make([]byte, 16)
	if _, err := file.ReadAt(start, 0); err != nil || compression.Detect(start) != compression.None {
		return nil
	}
	return io.NewSectionReader(file, 0, info.Size())
}

func (a *Archive) spool(ctx context.Context, from io.Reader, folder string) (*io.SectionReader, error) {
	plain, err := compression.DecompressStream(from)
	if err != nil {
		return nil, err
	}
	defer func() { _ = plain.Close() }()
	file, err := os.CreateTemp(folder, "sandq-import-")
	if err != nil {
		return nil, err
	}
	a.file = file
	if err := os.Remove(file.Name()); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, a.Close)()
	size, err := io.Copy(file, plain)
	return io.NewSectionReader(file, 0, size), errors.Join(err, ctx.Err())
}

// index notes where each file lies.
func (a *Archive) index(whole *io.SectionReader) error {
	entries := tar.NewReader(whole)
	var end int64
	for count := range maxEntries {
		header, err := entries.Next()
		switch {
		case err != nil && count == 0:
			return errNotImages
		case errors.Is(err, io.EOF) && whole.Size()-end < 1024: // a tar file ends in two empty blocks
			return errCut
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		start, _ := whole.Seek(0, io.SeekCurrent)
		end = start + header.Size
		switch name := path.Join("/", header.Name); header.Typeflag {
		case tar.TypeReg:
			a.entries[name] = io.NewSectionReader(whole, start, header.Size)
		case tar.TypeSymlink: // a repeated layer, in the old layout
			a.links[name] = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			a.links[name] = path.Join("/", header.Linkname)
		}
	}
	return fmt.Errorf("%w: it has over %d files", errNotImages, maxEntries)
}

func (a *Archive) entry(name string) (*io.SectionReader, error) {
	target := path.Join("/", name)
	for range maxHops {
		if found := a.entries[target]; found != nil {
			return io.NewSectionReader(found, 0, found.Size()), nil
		}
		target = a.links[target]
	}
	return nil, fmt.Errorf("it lacks the file %.200q", name)
}

var digestInName = regexp.MustCompile(`(?:^|[/:])([0-9a-f]{64})(?:\.json)?$`)

// decode reads a JSON file, and checks it against the digest in its name if that has one.
func (a *Archive) decode(name string, into any) ([]byte, error) {
	entry, err := a.entry(name)
	if err != nil {
		return nil, err
	}
	if entry.Size() > maxDocument {
		return nil, fmt.Errorf("its file %.200q is larger than %d MiB", name, maxDocument>>20)
	}
	data, err := io.ReadAll(entry)
	if err != nil {
		return nil, err
	}
	if named := digestInName.FindStringSubmatch(name); named != nil && named[1] != digest.FromBytes(data).Encoded() {
		return nil, fmt.Errorf("its file %.200q is damaged: it does not match its digest", name)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return nil, fmt.Errorf("its file %.200q is not valid: %w", name, err)
	}
	return data, nil
}

// add appends the image that has this config and these layers.
func (a *Archive) add(names []string, config string, layers []string) error {
	var parsed v1.ConfigFile
	raw, err := a.decode(config, &parsed)
	if err != nil {
		return err
	}
	if listed := len(parsed.RootFS.DiffIDs); listed != len(layers) {
		return fmt.Errorf("its file %.200q lists %d layers, and the manifest %d", config, listed, len(layers))
	}
	image := Image{Names: names, Config: raw}
	for _, name := range layers {
		layer, err := a.entry(name)
		if err != nil {
			return err
		}
		image.Layers = append(image.Layers, layer)
	}
	a.Images = append(a.Images, image)
	return nil
}
