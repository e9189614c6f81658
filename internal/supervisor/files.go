package supervisor

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"github.com/sandq/sandq/internal/supervisor/wire"
)

const (
	// Volume is where a container has the supervisor's [Files], read-only.
	Volume = wire.Volume
	// Program is the supervisor there. With no arguments it must be PID 1; see pid1/tools.go for the rest.
	Program = wire.Program
	// GitConfig is there too, for GIT_CONFIG_SYSTEM where the root is read-only.
	GitConfig = wire.OwnFolder + "/gitconfig"
	gitConfig = "[include]\n\tpath = " + wire.GitDefaults + "\n\tpath = " + wire.SystemGitConfig + "\n"
	// DistVariable names a folder to use in place of dist, for tests of a supervisor that is being changed.
	DistVariable = "SANDQ_SUPERVISOR_DIST"
)

//go:embed dist/*.gz python/*.py python/_sandq/*.py
var embedded embed.FS

//go:embed gitdefaults
var gitDefaults []byte

// CompileLibrary is a command that writes a tar of the .pyc files that Python's standard library lacks.
func CompileLibrary() []string {
	return []string{"python3", "-I", wire.OwnFolder + "/compile_library.py"}
}

// Files are all that a container needs of the supervisor.
type Files struct {
	compressed []byte
	// Digest changes whenever the files do.
	Digest string
}

// FilesFor takes an architecture as an engine names it.
func FilesFor(architecture string) (*Files, error) {
	names := map[string]string{"x86_64": "amd64", "amd64": "amd64", "aarch64": "arm64", "arm64": "arm64"}
	goarch, known := names[architecture]
	if !known {
		return nil, fmt.Errorf("the engine's architecture is %q, and sandq runs containers only on amd64 and arm64",
			architecture)
	}
	name := "linux-" + goarch + ".gz"
	compressed, err := embedded.ReadFile("dist/" + name)
	if folder := os.Getenv(DistVariable); folder != "" {
		compressed, err = os.ReadFile(path.Join(folder, name))
	}
	digest := sha256.New()
	digest.Write(compressed)
	digest.Write(gitDefaults)
	_, _ = fmt.Fprint(digest, gitConfig, hostFiles)
	err = errors.Join(err, walkPython(func(name string, content []byte) error {
		_, err := fmt.Fprintf(digest, "%q %q", name, content)
		return err
	}))
	return &Files{compressed, fmt.Sprintf("%.10x", digest.Sum(nil))}, err
}

// walkPython gives a folder no content.
func walkPython(visit func(name string, content []byte) error) error {
	return fs.WalkDir(embedded, "python", func(name string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && !entry.IsDir() {
			content, err = embedded.ReadFile(name)
		}
		return errors.Join(err, visit(strings.TrimPrefix(name, "python"), content))
	})
}

// Archive is a tar to unpack in [Volume]. It fills a folder with a name of its
// own and then links to that, so [Program] exists only once all is there,
// however many workers unpack at once.
func (f *Files) Archive() (io.Reader, error) {
	unzipped, err := gzip.NewReader(bytes.NewReader(f.compressed))
	if err != nil {
		return nil, err
	}
	program, err := io.ReadAll(unzipped)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	archive, folder, now := tar.NewWriter(&packed), rand.Text(), time.Now()
	add := func(name string, content []byte) error {
		header := tar.Header{Name: folder + name, Size: int64(len(content)), Mode: 0o755, ModTime: now}
		if content == nil {
			header.Typeflag = tar.TypeDir
		}
		err := archive.WriteHeader(&header)
		if err == nil {
			_, err = archive.Write(content)
		}
		return err
	}
	return &packed, errors.Join(
		walkPython(add),
		add("/"+path.Base(GitConfig), []byte(gitConfig)),
		add("/"+path.Base(wire.GitDefaults), gitDefaults),
		add("/hosts", []byte(hostFiles["hosts"])),
		add("/hostname", []byte(hostFiles["hostname"])),
		add("/"+path.Base(Program), program),
		archive.WriteHeader(&tar.Header{
			Typeflag: tar.TypeSymlink, Name: path.Base(wire.OwnFolder), Linkname: folder, Mode: 0o777, ModTime: now,
		}),
		archive.Close(),
	)
}
