package task

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/records"
	"github.com/sandq/sandq/limits"
)

const (
	root = "0"
	// keptOutput is how much of a program's output goes in a result.
	keptOutput = 2 << 10
)

// machine is the container of a session, or of one of its services.
type machine struct{ *inside.Session }

// shell runs a script as Harbor does, with bash, or with sh in an image that has none.
func shell(script string) []string {
	return []string{"sh", "-c", `command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"`, script}
}

// ending is a process that has ended, with the end of its output.
type ending struct {
	inside.Process
	output string
}

// run waits for a command. Its output goes to log, which may be nil.
func (m machine) run(ctx context.Context, command inside.Command, input []byte, log io.Writer) (ending, error) {
	command.MergeOutput, command.Stdin = true, input != nil
	started, err := m.Start(ctx, command)
	if err != nil {
		return ending{}, err
	}
	var feeding sync.WaitGroup
	defer feeding.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if input != nil {
		feeding.Go(func() {
			_ = m.Input(ctx, started.ID, input) // it need not read it
			_ = m.CloseInput(ctx, started.ID)
		})
	}
	return m.follow(ctx, started.ID, log)
}

func (m machine) follow(ctx context.Context, id string, log io.Writer) (ending, error) {
	var last []byte
	ended, err := m.Follow(ctx, id, 0, func(chunk inside.Chunk) error {
		if log != nil {
			_, _ = log.Write(chunk.Data)
		}
		last = append(last, chunk.Data...)
		last = slices.Delete(last, 0, max(0, len(last)-keptOutput))
		return nil
	})
	return ending{ended, strings.ToValidUTF8(string(last), "\uFFFD")}, err
}

// signalAll sends a signal to every process, and reports whether there was one. None can escape it by forking.
func (m machine) signalAll(ctx context.Context, signal string) (bool, error) {
	command := inside.Command{Argv: []string{"sh", "-c", "kill -" + signal + " -1"}, User: root, Dir: "/"}
	ended, err := m.run(ctx, command, nil, nil)
	return ended.ShellCode() != 1, err
}

// remove succeeds if there is nothing to remove.
func (m machine) remove(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := m.Files(root).Remove(ctx, name, true); err != nil && !inside.IsMissing(err) {
			return err
		}
	}
	return nil
}

// stat gives an entry with no type for a path that has nothing.
func (m machine) stat(ctx context.Context, name string) (inside.Entry, error) {
	entry, err := m.Files(root).Stat(ctx, name)
	if inside.IsMissing(err) {
		return inside.Entry{}, nil
	}
	return entry, err
}

func (m machine) read(ctx context.Context, name string, limit limits.Bytes) ([]byte, error) {
	content, _, err := m.Files(root).Read(ctx, name)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return records.Whole(name, content, limit)
}

// place makes folders and links below a folder.
func (m machine) place(ctx context.Context, folder string, entries ...tar.Header) error {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for i := range entries {
		_ = writer.WriteHeader(&entries[i]) // they are ours, and it is memory
	}
	_ = writer.Close()
	return m.Files(root).Place(ctx, folder, "", &archive)
}

// share makes folders in which every user can write.
func (m machine) share(ctx context.Context, folders ...string) error {
	const script = `umask 022; mkdir -p "$@" && chmod 777 "$@"`
	command := inside.Command{Argv: append([]string{"sh", "-c", script, "sh"}, folders...), User: root, Dir: "/"}
	ended, err := m.run(ctx, command, nil, nil)
	if err == nil && ended.ShellCode() != 0 {
		return fail(EnvironmentFailed, "making %s: %s", strings.Join(folders, ", "), ended.output)
	}
	return err
}

func folderEntry(name string, mode int64) tar.Header {
	return tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode}
}

// upload copies what is in a folder of this host, as root's. Links stay links.
func (m machine) upload(ctx context.Context, local, to string) error {
	archive, writer := io.Pipe()
	var packing sync.WaitGroup
	defer packing.Wait()
	defer archive.Close()
	packing.Go(func() { _ = writer.CloseWithError(pack(os.DirFS(local), writer)) })
	_, err := m.Files(root).Unpack(ctx, to, archive)
	return err
}

// scripts are run by name, so they must be executable, and cannot have Windows's line ends.
var scripts = []string{"test.sh", "solve.sh", "setup.sh"}

// pack lets every user read the files, whatever the umask of the checkout was.
func pack(files fs.FS, to io.Writer) error {
	archive := tar.NewWriter(to)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		return packEntry(archive, files, name, entry)
	})
	if err != nil {
		return fail(InvalidTask, "%v", err)
	}
	return archive.Close()
}

func packEntry(archive *tar.Writer, files fs.FS, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: 0o755, ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case info.Mode()&fs.ModeSymlink != 0:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = fs.ReadLink(files, name)
		return errors.Join(err, archive.WriteHeader(header))
	case !info.Mode().IsRegular():
		return nil
	}
	file, err := files.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	var content io.Reader = file
	header.Size = info.Size()
	if slices.Contains(scripts, name) && limits.Bytes(info.Size()) <= largestText {
		script, err := io.ReadAll(file)
		if err != nil {
			return err
		}
		script = unixScript(script)
		content, header.Size = bytes.NewReader(script), int64(len(script))
	} else if info.Mode()&0o100 == 0 && !slices.Contains(scripts, name) {
		header.Mode = 0o644
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(archive, content)
	return err
}

// unixScript changes only a script that no shell could run as it is.
func unixScript(script []byte) []byte {
	script = records.Text(script)
	if first, _, _ := bytes.Cut(script, []byte("\n")); bytes.HasSuffix(first, []byte("\r")) {
		return bytes.ReplaceAll(script, []byte("\r\n"), []byte("\n"))
	}
	return script
}
