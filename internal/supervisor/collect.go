package supervisor

import (
	"context"
	"encoding/binary"
	"fmt"
	"io/fs"

	"github.com/sandq/sandq/limits"
)

// These mirror python/_sandq/collect.py.
const (
	entryHeaderSize = 7
	entryExecutable = 1
	entryTooLarge   = 2
	// entryAllowance is room for the header and path of a file.
	entryAllowance = 4 * limits.KiB
)

// collect fetches a step's files, as a step of its own so that it has the same
// deadline and budget, and does the scrub that the step put off.
func (c *Conn) collect(ctx context.Context, step *Step, exit *Exit) error {
	var archive []byte
	answer, err := c.exchange(ctx, &Step{
		Mode: modeCollect, Argv: step.Collect, CollectLimit: step.CollectLimit,
		OwnFolder: step.OwnFolder && !step.Retain, Retain: step.Retain, Scrub: step.Scrub,
		Output: func(stream limits.Stream, data []byte) bool {
			if stream == limits.Stdout {
				archive = append(archive, data...)
			}
			return limits.Bytes(len(archive)) <= step.CollectLimit+limits.MaxFiles*entryAllowance
		},
	})
	exit.Clean = answer.Clean
	exit.Files, exit.LeftOut = parseArchive(archive, step.CollectLimit)
	if exit.LeftOut == "" && (answer.Cause != Exited || answer.Code != 0 || answer.Signal != 0) {
		exit.LeftOut = "the job's time or memory ran out while its files were collected"
	}
	return err
}

func parseArchive(archive []byte, limit limits.Bytes) (files []File, leftOut string) {
	for room := limit; len(archive) >= entryHeaderSize; {
		kind := archive[0]
		dataStart := entryHeaderSize + int64(binary.LittleEndian.Uint16(archive[1:]))
		size := int64(binary.LittleEndian.Uint32(archive[3:]))
		if dataStart+size > int64(len(archive)) {
			break
		}
		file := File{Path: string(archive[entryHeaderSize:dataStart]), Data: archive[dataStart : dataStart+size], Executable: kind == entryExecutable}
		archive = archive[dataStart+size:]
		switch {
		case len(files) == limits.MaxFiles:
			return files, fmt.Sprintf("more than %d files matched", limits.MaxFiles)
		case !fs.ValidPath(file.Path) || file.Path == ".":
			leftOut = fmt.Sprintf("%.200q is not a UTF-8 path inside the job's folder", file.Path)
		case kind == entryTooLarge || limits.Bytes(size) > room:
			leftOut = fmt.Sprintf("%.200q would take the files past %v", file.Path, limit)
		default:
			room -= limits.Bytes(size)
			files = append(files, file)
		}
	}
	return files, leftOut
}
