package layers

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2/maybe"

	"github.com/sandq/sandq/limits"
)

// record is an image and the file that it was read from.
type record struct {
	*Image
	file string
}

// layerRecord is a layer's layer.json.
type layerRecord struct {
	Bytes limits.Bytes `json:"bytes"`
	// SnapshotOf is the instance whose disk limit a snapshot's layer counts against.
	SnapshotOf string `json:"snapshot_of,omitempty"`
}

var errDamaged = errors.New("is damaged")

func readJSON(file string, into any) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s %w: %w", file, errDamaged, err)
	}
	return nil
}

func writeJSON(file string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return writeDurably(file, data)
}

func writeDurably(file string, data []byte) error { return maybe.WriteFile(file, data, 0o600) }

func readRecord(file string) (*Image, error) {
	image := &Image{}
	if err := readJSON(file, image); errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoImage
	} else if err != nil {
		return nil, err
	}
	return image, nil
}

// readRecords reads a folder's records or, given a name, the record of that name in each subfolder.
func readRecords(folder, name string) (records []record, _ error) {
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || entry.IsDir() != (name != "") {
			continue
		}
		file := filepath.Join(folder, entry.Name(), name)
		image, err := readRecord(file)
		switch {
		case errors.Is(err, ErrNoImage):
		case errors.Is(err, errDamaged) && name != "": // a hold whose process died before it used the image
		case err != nil:
			return nil, err
		default:
			records = append(records, record{image, file})
		}
	}
	return records, nil
}

func readLayer(folder string) (layer layerRecord, err error) {
	err = readJSON(filepath.Join(folder, "layer.json"), &layer)
	return layer, err
}
