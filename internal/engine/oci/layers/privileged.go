package layers

import (
	"archive/tar"
	"context"
	"os"

	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/limits"
)

// Layers' files belong to the containers' users, so this is done in the shim. Each function that
// makes files returns their size.
var (
	extractInShim = shim.Register("layers.extract",
		func(ctx context.Context, folder string, archive []*os.File) (limits.Bytes, error) {
			if err := extract(archive[0], folder); err != nil {
				return 0, err
			}
			return measure(ctx, folder)
		})
	measureInShim = shim.Register("layers.measure",
		func(ctx context.Context, folder string, _ []*os.File) (limits.Bytes, error) {
			return measure(ctx, folder)
		})
	describeInShim = shim.Register("layers.describe",
		func(_ context.Context, p mergedPath, _ []*os.File) (*tar.Header, error) {
			return describeMerged(p.Lower, p.Name)
		})
)

// mergedPath is a name in an image, whose layers are as [Store.Folders] gives them.
type mergedPath struct {
	Lower []string
	Name  string
}

// Size is the disk space that a folder takes, which may be changing meanwhile.
func Size(ctx context.Context, folder string) (limits.Bytes, error) {
	return measureInShim(ctx, folder)
}
