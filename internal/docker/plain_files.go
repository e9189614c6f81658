package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandq/sandq/internal/supervisor"
	"github.com/sandq/sandq/limits"
)

// maxListing bounds the names in a job's folder, and the list of its processes.
const maxListing = 16 << 20

// prepareScript takes a folder, whether to empty it, and where stdin goes: to
// one file, through tar ("/"), or nowhere. It lists the processes that were there before.
const prepareScript = `set -e
if [ "$2" = true ] && [ -e "$1" ]; then chmod -R u+rwx "$1"; rm -rf "$1"; fi
mkdir -p "$1" ` + supervisor.HomeFolder + `
case $3 in
"") ;;
/) tar -xmf - -C / ;;
*) mkdir -p "${3%/*}"; rm -f "$3"; cat >"$3" ;;
esac
cd /proc; echo [0-9]*`

// prepare writes a step's files, and returns the pids of earlier steps' processes.
func (r *execRunner) prepare(ctx context.Context, layout *supervisor.Layout) ([]string, error) {
	destination, data := "", []byte(nil)
	if files := layout.Files; len(files) == 1 && !files[0].Executable { // source alone needs no tar in the image
		destination, data = files[0].Path, files[0].Data
	} else if len(files) > 0 {
		var packed bytes.Buffer
		if err := pack(&packed, files); err != nil {
			return nil, err
		}
		destination, data = "/", packed.Bytes()
	}
	prepare := r.shell(prepareScript, layout.Folder, strconv.FormatBool(layout.Fresh), destination)
	prepare.Stdin = bytes.NewReader(data)
	pids, err := r.engine.Execute(ctx, prepare, maxListing)
	return strings.Fields(string(pids)), err
}

func pack(to io.Writer, files []supervisor.File) error {
	archive := tar.NewWriter(to)
	for _, file := range files {
		header := &tar.Header{Name: file.Path[1:], Size: int64(len(file.Data)), Mode: 0o644}
		if file.Executable {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(file.Data); err != nil {
			return err
		}
	}
	return archive.Close()
}

// collect returns the regular files that match the step's globs. Links are never followed.
func (r *execRunner) collect(ctx context.Context, step *supervisor.Step, folder string) (files []supervisor.File, leftOut string, err error) {
	listing, err := r.engine.Execute(ctx, r.shell(`cd "$1" && command -v find >/dev/null && { find . -type f -print0; true; }`, folder), maxListing)
	if err != nil {
		return nil, "", err
	}
	names := matching(strings.Split(string(listing), "\x00"), step.Collect)
	if len(names) > limits.MaxFiles {
		names, leftOut = names[:limits.MaxFiles], fmt.Sprintf("more than %d files matched", limits.MaxFiles)
	}
	if len(names) == 0 {
		return nil, "", nil
	}
	p, err := r.engine.Spawn(ctx, r.shell(`cd "$1" && shift && exec tar -cf - "$@"`, append([]string{folder}, names...)...))
	if err != nil {
		return nil, "", err
	}
	defer p.Close()
	defer context.AfterFunc(ctx, p.Abort)()
	files, tooLarge, err := unpack(p, step.CollectLimit)
	if err == nil && tooLarge == "" && len(files) < len(names) {
		err = fmt.Errorf("only %d of %d could be read: %s", len(files), len(names), p.Complaint())
	}
	return files, cmp.Or(tooLarge, leftOut), err
}

// matching keeps the "./" before each name, so that tar takes none for an option.
func matching(names, globs []string) []string {
	names = slices.DeleteFunc(names, func(name string) bool {
		relative, ok := strings.CutPrefix(name, "./")
		return !ok || !slices.ContainsFunc(globs, func(glob string) bool { return doublestar.MatchUnvalidated(path.Clean(glob), relative) })
	})
	slices.Sort(names)
	return names
}

// unpack reads an archive that the job may have forged.
func unpack(from io.Reader, limit limits.Bytes) (files []supervisor.File, leftOut string, err error) {
	archive := tar.NewReader(from)
	for room := limit; len(files) < limits.MaxFiles; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return files, leftOut, err
		}
		file := supervisor.File{Path: strings.TrimPrefix(header.Name, "./"), Executable: header.Mode&0o100 != 0}
		size := limits.Bytes(header.Size)
		if header.Typeflag == tar.TypeLink { // tar sends a file with two names once
			if at := slices.IndexFunc(files, func(first supervisor.File) bool { return "./"+first.Path == header.Linkname }); at >= 0 {
				file.Data, size, header.Typeflag = files[at].Data, limits.Bytes(len(files[at].Data)), tar.TypeReg
			}
		}
		switch {
		case header.Typeflag != tar.TypeReg:
		case !fs.ValidPath(file.Path) || file.Path == ".":
			leftOut = fmt.Sprintf("%.200q is not a UTF-8 path inside the job's folder", file.Path)
		case size > room:
			leftOut = fmt.Sprintf("%.200q would take the files past %v", file.Path, limit)
		default:
			if file.Data == nil {
				if file.Data, err = io.ReadAll(archive); err != nil {
					return files, leftOut, err
				}
			}
			room, files = room-size, append(files, file)
		}
	}
	return files, leftOut, nil
}
