package task

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandq/sandq/internal/compose"
	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/limits"
)

const artifactsFolder = "/logs/artifacts"

// spool is a copy of a machine's file or folder, as a tar whose names start at the machine's root.
type spool struct {
	artifact
	file *os.File
}

func (s *spool) close() {
	if s != nil {
		_ = s.file.Close()
	}
}

func (s *spool) open() io.Reader { return io.NewSectionReader(s.file, 0, int64(inside.LargestArchive)) }

// fetch copies an artifact, but for the links that keepLink refuses. It returns nil if there is no such path.
func (m machine) fetch(ctx context.Context, a artifact, keepLink func(name, target string) bool) (*spool, error) {
	a.source = path.Clean(a.source)
	if entry, err := m.stat(ctx, a.source); err != nil || entry.Type == "" || entry.Type == "other" {
		return nil, err
	}
	file, err := os.CreateTemp("", "sandq-artifact-")
	if err != nil {
		return nil, err
	}
	s, archive := &spool{a, file}, tar.NewWriter(file)
	if err = os.Remove(file.Name()); err == nil {
		err = m.copyFolder(ctx, a, archive, keepLink)
	}
	if errors.Is(err, inside.ErrNotFolder) {
		err = m.copyFile(ctx, a.source, archive)
	}
	if err = cmp.Or(err, archive.Close()); err != nil {
		s.close()
		if inside.IsMissing(err) { // a link to nothing
			err = nil
		}
		return nil, err
	}
	return s, nil
}

func (m machine) copyFile(ctx context.Context, name string, to *tar.Writer) error {
	content, entry, err := m.Files(root).Read(ctx, name)
	if err != nil {
		return err
	}
	defer content.Close()
	header := &tar.Header{Name: name[1:], Size: entry.Size, Mode: int64(entry.Mode), ModTime: entry.Modified}
	if err := to.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.Copy(to, content)
	return err
}

func (m machine) copyFolder(ctx context.Context, a artifact, to *tar.Writer, keepLink func(string, string) bool) error {
	packed, err := m.Files(root).Pack(ctx, a.source)
	if err != nil {
		return err
	}
	defer packed.Close()
	if err := to.WriteHeader(new(folderEntry("."+a.source, 0o755))); err != nil {
		return err
	}
	for from := tar.NewReader(packed); ; {
		header, err := from.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Join(a.source, header.Name)
		refused := header.Typeflag == tar.TypeSymlink && keepLink != nil && !keepLink(name, header.Linkname)
		if refused || a.excludes(header.Name) {
			continue
		}
		header.Name, header.Format = name[1:], tar.FormatUnknown
		if err := to.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(to, from); err != nil {
			return err
		}
	}
}

// excludes matches as tar does: a pattern may name any run of the path's parts.
func (a *artifact) excludes(name string) bool {
	parts := strings.Split(path.Clean(name), "/")
	return slices.ContainsFunc(a.exclude, func(pattern string) bool {
		pattern = path.Clean(pattern)
		length := strings.Count(pattern, "/") + 1
		for i := 0; i+length <= len(parts); i++ {
			if matched, _ := path.Match(pattern, path.Join(parts[i:i+length]...)); matched {
				return true
			}
		}
		return false
	})
}

func isBelow(name, folder string) bool {
	return name == folder || strings.HasPrefix(name, strings.TrimSuffix(folder, "/")+"/")
}

func linkTarget(name, target string) string {
	if path.IsAbs(target) {
		return path.Clean(target)
	}
	return path.Join(path.Dir(name), target)
}

// mayLink keeps an artifact from leading a verifier to its own answers. Programs are what virtual environments link to.
func (a *artifact) mayLink(name, target string) bool {
	leadsBelow := func(folder string) bool { return isBelow(linkTarget(name, target), folder) }
	// Only in a clean path can no ".." follow another link.
	clean := strings.TrimSuffix(strings.TrimPrefix(target, "./"), "/") == path.Clean(target)
	return clean && slices.ContainsFunc([]string{path.Clean(a.source), "/usr", "/bin", "/lib", "/opt"}, leadsBelow)
}

// collect runs a step's collect commands, and copies its artifacts if anything will use them. The caller closes
// the copies. With last, the agent's processes are ended before any other service is looked at.
func (e *environment) collect(ctx context.Context, s *step, last bool) (copies []*spool, _ error) {
	isMain := func(name string) bool { return name == "" || name == compose.HarborMain }
	for _, main := range []bool{true, false} {
		if !main && last && s.separate() {
			if _, err := e.signalAll(ctx, "KILL"); err != nil {
				return copies, err
			}
		}
		for _, c := range s.verifier.Collect {
			if isMain(c.Service) == main {
				if err := e.runCollection(ctx, c); err != nil {
					return copies, err
				}
			}
		}
		for _, a := range append([]artifact{{source: artifactsFolder}}, s.artifacts...) {
			if isMain(a.service) != main || (!s.separate() && !e.attempt.logs.kept()) {
				continue
			}
			copied, err := e.fetchArtifact(ctx, a)
			if err != nil && s.separate() {
				return copies, err
			} else if copied != nil {
				copies = append(copies, copied)
			}
		}
	}
	return copies, nil
}

func (e *environment) fetchArtifact(ctx context.Context, a artifact) (*spool, error) {
	m, _, folder, err := e.service(a.service)
	if err != nil {
		return nil, err
	}
	if !path.IsAbs(a.source) {
		a.source = path.Join("/", folder, a.source)
	}
	return m.fetch(ctx, a, a.mayLink)
}

// runCollection goes on after a command that fails, as Harbor does: that may be the agent's doing.
func (e *environment) runCollection(ctx context.Context, c collection) error {
	const usualSeconds = limits.Seconds(60)
	m, user, folder, err := e.service(c.Service)
	if err != nil {
		return err
	}
	log := e.attempt.logs.open("collect.log")
	defer log.Close()
	_, err = m.run(ctx, inside.Command{
		Argv: shell(c.Command), User: cmp.Or(userOf(c.User), user), Dir: folder,
		Timeout: valueOr(c.Seconds, usualSeconds).Duration(),
	}, nil, log)
	return err
}

// restore puts a copy at its original path, in place of what is there.
func (m machine) restore(ctx context.Context, s *spool) error {
	if s == nil {
		return nil
	}
	if s.source != "/" && s.source != artifactsFolder {
		_ = m.remove(ctx, s.source) // a mount cannot be removed, but is emptied
	}
	_, err := m.Files(root).Unpack(ctx, "/", s.open())
	return err
}
