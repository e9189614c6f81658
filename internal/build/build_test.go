package build

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/sandq/sandq/internal/imageinfo"
	"github.com/sandq/sandq/jobs"
)

// planner is a host on which every step is cached already. Package service tests the steps themselves.
type planner struct {
	Host
	keys, bases []string
}

func (p *planner) Find(_ context.Context, name string) (Image, error) {
	if imageinfo.SnapshotOf(name) == "" {
		p.bases = append(p.bases, name)
	}
	config := imageinfo.Config{Env: []string{"PATH=/bin"}, Cmd: []string{"sh"}}
	if name == "triggers" {
		config.OnBuild = []string{"RUN true"}
	}
	return Image{name, imageinfo.Description{ID: name, Architecture: "amd64", Config: config}}, nil
}

func (p *planner) Once(_ context.Context, key string, _ bool, _ func(), _ func() (string, error)) (string, error) {
	p.keys = append(p.keys, key)
	return imageinfo.Built(key), nil
}

// member is a file, or a link if its text begins with "->".
type member struct{ name, text string }

func archiveOf(members ...member) []byte {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, m := range members {
		if target, isLink := strings.CutPrefix(m.text, "->"); isLink {
			_ = archive.WriteHeader(&tar.Header{Name: m.name, Typeflag: tar.TypeSymlink, Linkname: target})
			continue
		}
		_ = archive.WriteHeader(&tar.Header{Name: m.name, Mode: 0o644, Size: int64(len(m.text))})
		_, _ = io.WriteString(archive, m.text)
	}
	_ = archive.Close()
	return packed.Bytes()
}

func zipped(data []byte) []byte {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	_, _ = zipper.Write(data)
	_ = zipper.Close()
	return packed.Bytes()
}

// inUTF16 is how Windows PowerShell saves a command's output.
func inUTF16(t *testing.T, text string) string {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	return wide
}

func plan(t testing.TB, options Options, members ...member) (Image, *planner, error) {
	t.Helper()
	source, err := ReadArchive(t.Context(), bytes.NewReader(archiveOf(members...)))
	require.NoError(t, err)
	defer source.Close()
	host := &planner{}
	image, err := Run(t.Context(), host, source, options, "")
	return image, host, err
}

func TestWhatIsNotSupportedIsRefusedWithItsLineBeforeAnythingRuns(t *testing.T) {
	for instruction, named := range map[string]string{
		"RUN --mount=type=cache,target=/x true": "RUN --mount",
		"RUN --security=insecure true":          "RUN --security",
		"RUN --network=host true":               "--network=host",
		"ADD https://example.invalid/a /a":      "URL",
		"ADD git@example.invalid:a/b.git /a":    "git",
		"COPY --parents a/b /":                  "--parents",
		"COPY --exclude=*.md . /":               "--exclude",
		"COPY --from=$X a /":                    "--from",
		"COPY --from=1 a /":                     "earlier stage",
		"ONBUILD RUN true":                      "ONBUILD",
		"FROM scratch":                          "scratch",
		"FROM $UNSET":                           "empty",
		"COPPY a b":                             "unknown instruction: COPPY",
		"COPY a":                                "two arguments",
	} {
		_, host, err := plan(t, Options{Inline: "FROM base\nRUN true\n\n" + instruction})
		failure, _ := errors.AsType[*Error](err)
		require.NotNil(t, failure, instruction)
		assert.Equal(t, []any{Refused, 4}, []any{failure.Kind, failure.Line}, instruction)
		assert.Contains(t, failure.Reason, named)
		assert.Empty(t, host.keys, instruction)
	}
}

func TestOtherMistakesNameTheirCause(t *testing.T) {
	for dockerfile, cause := range map[string]string{
		"# syntax=example/frontend\nFROM base":                       "line 1: example/frontend: a syntax",
		"FROM --platform=linux/arm64 base":                           "the image is for linux/amd64",
		"FROM triggers":                                              "ONBUILD",
		"ARG A=1":                                                    "no FROM",
		"FROM base\nCOPY missing /":                                  `line 2: COPY missing /: "missing" is not in the context`,
		"FROM base\nCOPY escape /":                                   "is not in the context",
		"FROM base\nCOPY loop /":                                     "is not in the context",
		"FROM base\nCOPY secret /":                                   ".dockerignore",
		"FROM base\nCOPY --chmod=u+x a /":                            "octal",
		"FROM base\nEXPOSE http":                                     "not a port",
		"FROM base\nENV A=${PATH//b/c}":                              "not supported",
		"FROM base\nENV A=${B:?needed}":                              "B: needed",
		"FROM base\nENV A=xx\n" + strings.Repeat("ENV A=$A$A\n", 60): "expand to more than",
	} {
		_, _, err := plan(t, Options{Inline: dockerfile}, member{"a", ""}, member{"secret", ""},
			member{"escape", "->/etc/passwd"}, member{"loop", "->loop"}, member{".dockerignore", "secret"})
		require.ErrorAs(t, err, new(*Error), dockerfile)
		assert.ErrorContains(t, err, cause)
	}
}

const configured = `# syntax=docker/dockerfile:1
ARG BASE=base VERSION=1
FROM unused AS other
RUN --mount=type=ssh true
FROM --platform=$TARGETPLATFORM $BASE AS first
ARG VERSION TARGETARCH GIVEN=no
ENV PATH=/opt/$VERSION:$PATH OLD=$PATH TEXT="a 'b' $GIVEN" ARCH=${TARGETARCH}
WORKDIR /a
from First
WORKDIR b
USER ${NOBODY:-7}:8
SHELL ["/bin/bash", "-ec"]
EXPOSE 80-81 53/UDP
VOLUME /data
LABEL v=$VERSION
ENTRYPOINT serve now
`

func TestInstructionsSetTheConfiguration(t *testing.T) {
	image, host, err := plan(t, Options{Inline: configured, Args: map[string]string{"GIVEN": "$yes"}})
	require.NoError(t, err)
	assert.Equal(t, imageinfo.Config{
		User: "7:8", WorkingDir: "/a/b", Env: []string{"PATH=/opt/1:/bin", "OLD=/bin", "TEXT=a 'b' $yes", "ARCH=amd64"},
		Entrypoint: []string{"/bin/bash", "-ec", "serve now"}, Shell: []string{"/bin/bash", "-ec"},
		ExposedPorts: map[string]struct{}{"80/tcp": {}, "81/tcp": {}, "53/udp": {}},
		Volumes:      map[string]struct{}{"/data": {}}, Labels: map[string]string{"v": "1"},
	}, image.Config)
	assert.NotContains(t, host.bases, "unused")

	for _, saved := range []string{
		"\uFEFF" + strings.ReplaceAll(configured, "\n", "\r\n"), strings.ReplaceAll(configured, "\n", "\r"), inUTF16(t, configured),
	} {
		same, _, err := plan(t, Options{Inline: saved, Args: map[string]string{"GIVEN": "$yes"}})
		require.NoError(t, err)
		assert.Equal(t, image, same)
	}

	first, _, err := plan(t, Options{Inline: configured, Target: "first"})
	require.NoError(t, err)
	assert.Equal(t, []any{"/a", []string{"sh"}}, []any{first.Config.WorkingDir, first.Config.Cmd})
}

func TestAStepsKeyFollowsWhatItReadsAndNothingElse(t *testing.T) {
	const dockerfile = "FROM base\nRUN one\nCOPY src /src\nARG A\nRUN two\n"
	// kept counts the steps that a change leaves cached.
	kept := func(options Options, more ...member) (count int) {
		usual := []member{{"Dockerfile", dockerfile}, {"src/a", "1"}, {".dockerignore", "**/*.log"}}
		_, before, err := plan(t, Options{}, usual...)
		require.NoError(t, err)
		_, after, err := plan(t, options, append(usual, more...)...)
		require.NoError(t, err)
		for _, key := range before.keys {
			if slices.Contains(after.keys, key) {
				count++
			}
		}
		return count
	}
	assert.Equal(t, 3, kept(Options{Args: map[string]string{"UNUSED": "1"}}, member{"other", ""}, member{"src/x.log", ""}))
	assert.Equal(t, 3, kept(Options{Inline: "# comment\n" + dockerfile + "CMD other"}))
	assert.Equal(t, 2, kept(Options{Args: map[string]string{"A": "1"}}))
	assert.Equal(t, 1, kept(Options{}, member{"src/a", "2"}))
	assert.Equal(t, 1, kept(Options{}, member{"src/b", ""}))
	assert.Equal(t, 1, kept(Options{KeepIgnored: true}, member{"src/x.log", ""}))
	assert.Equal(t, 0, kept(Options{Inline: strings.Replace(dockerfile, "base", "other", 1)}))
}

func TestAFolderAndItsArchiveIgnoreTheSameFiles(t *testing.T) {
	members := []member{
		{".dockerignore", "\uFEFF# all but these\r\n*\r\n!src\r\nsrc/**/*.pyc\r\n!docs/*/kept\r\n"}, {"Dockerfile", "FROM base"},
		{"src/a.py", ""}, {"src/deep/a.pyc", ""}, {"docs/x/kept", ""}, {"docs/x/other", ""}, {".git/config", ""},
	}
	folder := t.TempDir()
	for _, m := range members {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, m.name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(folder, m.name), []byte(m.text), 0o644))
	}
	onDisk, err := Folder(folder)
	require.NoError(t, err)
	packed, err := ReadArchive(t.Context(), bytes.NewReader(zipped(archiveOf(members...))))
	require.NoError(t, err)
	defer packed.Close()
	for _, source := range []*Context{onDisk, packed} {
		files, dockerfile, release, err := source.open(t.Context(), &Options{})
		require.NoError(t, err)
		assert.Equal(t, "FROM base", string(dockerfile))
		maps.DeleteFunc(files.entries, func(_ string, e *entry) bool { return e.kind == tar.TypeDir })
		assert.Equal(t, []string{"docs/x/kept", "src/a.py"}, files.below("/"))
		release()
	}
}

func TestAnIgnoreFileInUTF16IsFollowed(t *testing.T) {
	_, _, err := plan(t, Options{Inline: "FROM base\nCOPY secret /"}, member{"secret", ""}, member{".dockerignore", inUTF16(t, "secret\r\n")})
	require.ErrorContains(t, err, ".dockerignore leaves it out")
}

func TestADockerfileThatLinksOutOfItsFolderIsNotRead(t *testing.T) {
	folder, outside := t.TempDir(), filepath.Join(t.TempDir(), "private")
	require.NoError(t, os.WriteFile(outside, []byte("FROM base"), 0o600))
	require.NoError(t, os.Symlink(outside, filepath.Join(folder, "Dockerfile")))
	source, err := Folder(folder)
	require.NoError(t, err)
	_, err = Run(t.Context(), &planner{}, source, Options{}, "")
	assert.EqualError(t, err, `the context has no file "Dockerfile"`)
}

func TestABadArchiveIsRefused(t *testing.T) {
	whole := archiveOf(member{"a", strings.Repeat("x", 1024)})
	var huge bytes.Buffer
	require.NoError(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "a", Size: int64(MaxContext) + 1}))
	for cause, archives := range map[string][][]byte{
		"not a tar":     {nil, []byte("FROM base"), bytes.Repeat([]byte("text"), 500), zipped([]byte("text"))},
		"cut off":       {whole[:700], whole[:1536], zipped(whole)[:len(zipped(whole))-2]},
		"leads out":     {archiveOf(member{"a/../../b", ""})},
		"both a folder": {archiveOf(member{"a", "->/etc"}, member{"a/passwd", ""})},
		"more than":     {huge.Bytes()},
	} {
		for _, archive := range archives {
			_, err := ReadArchive(t.Context(), bytes.NewReader(archive))
			require.ErrorAs(t, err, new(*Error), cause)
			assert.ErrorContains(t, err, cause)
		}
	}
}

func TestAFailedStepIsToldFromALimitAndFromAFault(t *testing.T) {
	kinds := map[jobs.Status]Kind{
		jobs.Failed: Failed, jobs.TimedOut: Limit, jobs.OutOfMemory: Limit, jobs.OutOfDisk: Limit, jobs.Rejected: Refused,
		jobs.Lost: "", jobs.Error: "", jobs.Expired: "", jobs.Cancelled: "",
	}
	for status, want := range kinds {
		err := verdict(&jobs.Result{Outcome: jobs.Outcome{Status: status}})
		require.Error(t, err)
		failure, _ := errors.AsType[*Error](err)
		assert.Equal(t, want, cmp.Or(failure, &Error{}).Kind, status)
	}
	denied := jobs.Result{Outcome: jobs.Outcome{Status: jobs.Failed}, Denials: []jobs.Denial{{Host: "a.invalid:443"}}}
	failure, _ := errors.AsType[*Error](verdict(&denied))
	assert.Equal(t, Limit, failure.Kind)
	assert.Contains(t, failure.Reason, "a.invalid:443")
}

func FuzzDockerfile(f *testing.F) {
	f.Add(configured, "*.log")
	f.Add("FROM a AS b\nCOPY --chown=1 <<-E s* l/ /x/\n\t$PATH\nE\nFROM b\nRUN <<E\n#!/bin/sh -e\nE\nCOPY --from=0 / /", "**\n!s*")
	f.Fuzz(func(t *testing.T, dockerfile, ignored string) {
		image, _, err := plan(t, Options{},
			member{"Dockerfile", dockerfile}, member{".dockerignore", ignored}, member{"src/a", "1"}, member{"l", "->src"})
		if err != nil {
			require.ErrorAs(t, err, new(*Error))
		} else {
			require.NotEmpty(t, imageinfo.SnapshotOf(image.Name))
		}
	})
}

func FuzzContext(f *testing.F) {
	seed := archiveOf(member{"a/b", "1"}, member{"l", "->../a"}, member{"/c", "->l/b"})
	f.Add(seed, "c")
	f.Add(zipped(seed), "l/*")
	f.Fuzz(func(t *testing.T, archive []byte, pattern string) {
		source, err := ReadArchive(t.Context(), bytes.NewReader(archive))
		if err != nil {
			require.ErrorAs(t, err, new(*Error))
			return
		}
		defer source.Close()
		c := &copier{Copy: Copy{Sources: []string{pattern}}}
		if _, err := c.findInContext(source.files); err != nil {
			require.ErrorAs(t, err, new(*Error))
		}
		for _, found := range c.sources {
			for _, file := range found.content() {
				require.True(t, filepath.IsLocal(file.name), file.name)
			}
		}
	})
}
