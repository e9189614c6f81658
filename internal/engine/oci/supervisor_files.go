//go:build linux

package oci

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	goruntime "runtime"
	"sync"

	"github.com/sandq/sandq/internal/supervisor"
)

var supervisorFiles = sync.OnceValues(func() (*supervisor.Files, error) {
	return supervisor.FilesFor(goruntime.GOARCH)
})

var unpackingSupervisor sync.Mutex

// provideSupervisor returns the folder of the supervisor's files, which is named by their content.
func provideSupervisor(dir string) (string, error) {
	files, err := supervisorFiles()
	if err != nil {
		return "", err
	}
	unpackingSupervisor.Lock()
	defer unpackingSupervisor.Unlock()
	final := filepath.Join(dir, "supervisor", files.Digest)
	if exists(final) {
		return final, nil
	}
	draft := filepath.Join(containersIn(dir), newID()) // where it is swept up after a crash
	defer func() { _ = os.RemoveAll(draft) }()
	archive, err := files.Archive()
	if err == nil {
		err = unpackOwn(tar.NewReader(archive), draft)
	}
	if err == nil && os.Rename(draft, final) != nil { // another process may have been faster
		_, err = os.Stat(final)
	}
	return final, err
}

// unpackOwn unpacks an archive of ours, for all users of a container whatever the umask.
func unpackOwn(archive *tar.Reader, folder string) error {
	makeFolder := func(name string) error { return errors.Join(os.Mkdir(name, 0o755), os.Chmod(name, 0o755)) }
	err := makeFolder(folder)
	for err == nil {
		var header *tar.Header
		if header, err = archive.Next(); err != nil {
			break
		}
		switch name := filepath.Join(folder, header.Name); header.Typeflag {
		case tar.TypeDir:
			err = makeFolder(name)
		case tar.TypeSymlink:
			err = os.Symlink(header.Linkname, name)
		default:
			err = writeDurably(name, archive)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func writeDurably(name string, content io.Reader) error {
	file, err := os.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(0o755), file.Sync(), file.Close())
}
