package imagefile

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandq/sandq/internal/imageinfo"
)

// maxImages bounds the work that a small file can ask for.
const maxImages = 1000

// dockerEntry is an item of manifest.json, which both of Docker's layouts have.
type dockerEntry struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func (a *Archive) findImages(tag string) error {
	var listed []dockerEntry
	var err error
	switch {
	case a.entries["/manifest.json"] != nil:
		_, err = a.decode("manifest.json", &listed)
	case a.entries["/index.json"] != nil:
		listed, err = a.readIndex()
	default:
		err = fmt.Errorf("%w: it has no manifest.json or index.json", errNotImages)
	}
	switch {
	case err != nil:
		return err
	case len(listed) == 0 || len(listed) > maxImages:
		return fmt.Errorf("it has %d images, and must have from 1 to %d", len(listed), maxImages)
	case tag != "" && len(listed) > 1:
		return fmt.Errorf("--tag names one image, and it has %d", len(listed))
	case tag != "":
		listed[0].RepoTags = []string{tag}
	}
	for _, entry := range listed {
		names, err := canonical(entry.RepoTags)
		if err != nil {
			return err
		}
		if err := a.add(names, entry.Config, entry.Layers); err != nil {
			return err
		}
	}
	return nil
}

func canonical(tags []string) (names []string, _ error) {
	if len(tags) == 0 {
		return nil, errors.New("an image in it has no name: save it by its name and not its id, or give --tag")
	}
	for _, tag := range tags {
		if err := imageinfo.Validate(tag); err != nil {
			return nil, fmt.Errorf("%.200q is not an image's name: %w", tag, err)
		}
		names = append(names, imageinfo.Canonical(tag))
	}
	return names, nil
}

// readIndex lists the images of an OCI archive, each for this host's platform.
func (a *Archive) readIndex() (listed []dockerEntry, _ error) {
	var index v1.IndexManifest
	if _, err := a.decode("index.json", &index); err != nil {
		return nil, err
	}
	if len(index.Manifests) > maxImages {
		return nil, fmt.Errorf("it has over %d images", maxImages)
	}
	// Some tools put an image's platforms side by side, under one name.
	var names []string
	variants := map[string][]v1.Descriptor{}
	for _, described := range index.Manifests {
		name := nameOf(described.Annotations)
		if variants[name] == nil {
			names = append(names, name)
		}
		variants[name] = append(variants[name], described)
	}
	for _, name := range names {
		entry, err := a.readManifest(variants[name])
		if err != nil {
			return nil, err
		}
		if name != "" {
			entry.RepoTags = []string{name}
		}
		listed = append(listed, entry)
	}
	return listed, nil
}

func nameOf(annotations map[string]string) string {
	if name := annotations["io.containerd.image.name"]; name != "" {
		return name
	}
	// This one may be a bare tag, such as "latest".
	if name := annotations["org.opencontainers.image.ref.name"]; strings.ContainsAny(name, ":/") {
		return name
	}
	return ""
}

// readManifest follows indexes down to one image.
func (a *Archive) readManifest(variants []v1.Descriptor) (entry dockerEntry, _ error) {
	for range maxHops {
		chosen, err := forThisHost(variants)
		if err != nil {
			return entry, err
		}
		var document struct {
			Manifests, Layers []v1.Descriptor
			Config            v1.Descriptor
		}
		if _, err := a.decode(blobOf(chosen), &document); err != nil {
			return entry, err
		}
		if variants = document.Manifests; len(variants) > 0 {
			continue
		}
		entry.Config = blobOf(&document.Config)
		for i := range document.Layers {
			entry.Layers = append(entry.Layers, blobOf(&document.Layers[i]))
		}
		return entry, nil
	}
	return entry, errors.New("its indexes are nested too deeply")
}

// Native returns the first of an index's images that is for this host's platform, or nil.
func Native(variants []v1.Descriptor) *v1.Descriptor {
	for i := range variants {
		if p := variants[i].Platform; p != nil && p.OS == "linux" && p.Architecture == runtime.GOARCH {
			return &variants[i]
		}
	}
	return nil
}

// forThisHost also takes an only image of another architecture, which the host may emulate.
func forThisHost(variants []v1.Descriptor) (*v1.Descriptor, error) {
	if native := Native(variants); native != nil {
		return native, nil
	}
	variants = slices.DeleteFunc(slices.Clone(variants), func(described v1.Descriptor) bool {
		return described.Platform != nil && described.Platform.OS != "linux" // an attestation's is "unknown"
	})
	if len(variants) != 1 {
		return nil, fmt.Errorf("of %d images under one name or none, not one is marked as linux/%s",
			len(variants), runtime.GOARCH)
	}
	return &variants[0], nil
}

func blobOf(described *v1.Descriptor) string {
	return path.Join("blobs", described.Digest.Algorithm, described.Digest.Hex)
}

// WriteDocker writes the image in the layout that every version of Docker loads.
func (i *Image) WriteDocker(to io.Writer) error {
	archive := tar.NewWriter(to)
	put := func(name string, content io.Reader, size int64) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size}); err != nil {
			return err
		}
		_, err := io.Copy(archive, content)
		return err
	}
	entry := dockerEntry{Config: "config.json", RepoTags: i.Names}
	for n, layer := range i.Layers {
		entry.Layers = append(entry.Layers, fmt.Sprintf("%d.tar", n))
		if err := put(entry.Layers[n], layer, layer.Size()); err != nil {
			return err
		}
	}
	manifest, err := json.Marshal([]dockerEntry{entry})
	return errors.Join(err, put(entry.Config, bytes.NewReader(i.Config), int64(len(i.Config))),
		put("manifest.json", bytes.NewReader(manifest), int64(len(manifest))), archive.Close())
}
