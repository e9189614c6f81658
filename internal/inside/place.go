package inside

import (
	"context"
	"io"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

// Resolve describes what a path leads to, under a path with no link in it.
func (f Files) Resolve(ctx context.Context, name string) (Entry, error) {
	return only(f.entries(ctx, wire.ToolResolve, name, "", nil))
}

// Place is [Files.Unpack] for root, and keeps the archive's owners. An owner that is not empty replaces those, and
// gets the folders that have to be made. A folder that exists gets the mode and owner of its entry.
func (f Files) Place(ctx context.Context, folder, owner string, archive io.Reader) error {
	if err := checkTexts("owner", longestUser, owner); err != nil {
		return err
	}
	source := &errorKeeper{source: &atMost{archive, int64(LargestArchive)}}
	_, err := f.entries(ctx, wire.ToolPlace, folder, owner, &unpacker{source: source})
	return err
}
