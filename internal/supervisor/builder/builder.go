// Package builder builds the supervisor into the files that package supervisor
// embeds, and tells whether those are stale.
package builder

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Architectures are those that the supervisor is built for.
var Architectures = []string{"amd64", "arm64"}

// ErrStale means that the committed binaries were not built from the current source.
var ErrStale = errors.New(`the embedded supervisor is stale: run "make supervisor" and commit internal/supervisor/dist`)

const manifestName = "manifest.json"

// manifest says what the files beside it were built from.
type manifest struct {
	Go     string `json:"go"`
	Source string `json:"source"`
	// Programs holds the SHA-256 of each uncompressed binary, by architecture.
	Programs map[string]string `json:"programs"`
}

// These make the build reproducible: nothing about the build machine gets into the binary.
var (
	flags     = []string{"-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid="}
	variables = []string{
		"GOOS=linux", "CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0",
		"GOFLAGS=-mod=readonly", "GOEXPERIMENT=", "GOFIPS140=off", "GOWORK=off",
	}
)

// Tree is the root folder of sandq's source.
type Tree string

func (t Tree) path(parts ...string) string {
	return filepath.Join(append([]string{string(t), "internal", "supervisor"}, parts...)...)
}

// Dist is the folder of the committed files.
func (t Tree) Dist() string { return t.path("dist") }

// SourceDigest hashes every input of the build except the compiler.
func (t Tree) SourceDigest() (string, error) {
	module, err := os.ReadFile(filepath.Join(string(t), "go.mod"))
	if err != nil {
		return "", err
	}
	digest := sha256.New()
	// The language version picks the runtime's defaults; x/sys is the only dependency.
	versions := regexp.MustCompile(`(?m)^go \d+\.\d+|golang\.org/x/sys v\S+`).FindAll(module, -1)
	fmt.Fprintf(digest, "%q %q %q", flags, variables, versions)
	for _, folder := range []string{"changes", "pid1", "wire"} {
		entries, err := os.ReadDir(t.path(folder))
		if err != nil {
			return "", err
		}
		for _, entry := range entries {
			if name := entry.Name(); filepath.Ext(name) == ".go" && !strings.HasSuffix(name, "_test.go") {
				text, err := os.ReadFile(t.path(folder, name))
				if err != nil {
					return "", err
				}
				fmt.Fprintf(digest, "%q %q", name, bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
			}
		}
	}
	return fmt.Sprintf("%x", digest.Sum(nil)), nil
}

func (t Tree) goCommand(architecture string, args ...string) (string, error) {
	command := exec.Command("go", args...)
	command.Dir, command.Env = string(t), slices.Concat(os.Environ(), variables, []string{"GOARCH=" + architecture})
	var complaint strings.Builder
	command.Stderr = &complaint
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w: %s", args[0], err, complaint.String())
	}
	return strings.TrimSpace(string(output)), nil
}

func (t Tree) goVersion() (string, error) { return t.goCommand("amd64", "env", "GOVERSION") }

func (t Tree) compile(architecture string) ([]byte, error) {
	folder, err := os.MkdirTemp("", "sandq-supervisor-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	program := filepath.Join(folder, "supervisor")
	args := slices.Concat([]string{"build", "-o", program}, flags, []string{"./internal/supervisor/pid1"})
	if _, err := t.goCommand(architecture, args...); err != nil {
		return nil, err
	}
	return os.ReadFile(program)
}

func fileName(architecture string) string { return "linux-" + architecture + ".gz" }

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// Build writes the program for each architecture, and a manifest, into a folder.
func (t Tree) Build(folder string, architectures ...string) error {
	source, sourceErr := t.SourceDigest()
	version, versionErr := t.goVersion()
	if err := errors.Join(sourceErr, versionErr); err != nil {
		return err
	}
	built := manifest{Go: version, Source: source, Programs: map[string]string{}}
	for _, architecture := range architectures {
		program, err := t.compile(architecture)
		if err != nil {
			return err
		}
		var compressed bytes.Buffer
		zipper, _ := gzip.NewWriterLevel(&compressed, gzip.BestCompression)
		_, err = zipper.Write(program)
		if err := errors.Join(err, zipper.Close()); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(folder, fileName(architecture)), compressed.Bytes(), 0o644); err != nil {
			return err
		}
		built.Programs[architecture] = sum(program)
	}
	text, err := json.MarshalIndent(built, "", "  ")
	return errors.Join(err, os.WriteFile(filepath.Join(folder, manifestName), append(text, '\n'), 0o644))
}

func (t Tree) readManifest() (recorded manifest, _ error) {
	text, err := os.ReadFile(t.path("dist", manifestName))
	if err == nil {
		err = json.Unmarshal(text, &recorded)
	}
	return recorded, err
}

// Check fails with [ErrStale] if the source or the committed binaries differ from the manifest. It
// compiles nothing.
func (t Tree) Check() error {
	recorded, manifestErr := t.readManifest()
	source, err := t.SourceDigest()
	if err := errors.Join(manifestErr, err); err != nil {
		return err
	}
	if source != recorded.Source {
		return fmt.Errorf("%w (its source has changed)", ErrStale)
	}
	for _, architecture := range Architectures {
		program, err := unzip(t.path("dist", fileName(architecture)))
		if err != nil || sum(program) != recorded.Programs[architecture] {
			stale := fmt.Errorf("%w (%s is not the file that was built)", ErrStale, fileName(architecture))
			return errors.Join(stale, err)
		}
	}
	return nil
}

func unzip(name string) ([]byte, error) {
	compressed, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(unzipped)
}

// Reproduce builds the programs again, and fails with [ErrStale] unless they
// are the committed ones, byte for byte. Only the same version of Go can do
// that: with another it builds nothing, and returns the version needed.
func (t Tree) Reproduce() (needs string, _ error) {
	recorded, manifestErr := t.readManifest()
	version, err := t.goVersion()
	if err := errors.Join(manifestErr, err); err != nil || version != recorded.Go {
		return recorded.Go, err
	}
	for _, architecture := range slices.Sorted(maps.Keys(recorded.Programs)) {
		program, err := t.compile(architecture)
		if err != nil {
			return "", err
		}
		if sum(program) != recorded.Programs[architecture] {
			return "", fmt.Errorf("%w (the source builds another %s program)", ErrStale, architecture)
		}
	}
	return "", nil
}
