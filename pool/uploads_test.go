package pool_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/jobs"
	"github.com/sandq/sandq/pool"
	"github.com/sandq/sandq/sandbox"
)

// uploadTarget is a session of the test's own.
type uploadTarget struct {
	inside.Files
	sh func(script string) string
}

func newUploadTarget(t *testing.T, definition sandbox.Definition) uploadTarget {
	definition.Image, definition.Spares = testenv.Image(t, "python"), new(0)
	p, err := pool.New(t.Context(), pool.Config{
		Sandboxes: []sandbox.Definition{definition}, Concurrency: 1, Host: sandbox.Host{Instance: testenv.Instance(t)},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	job := jobs.Job{Language: "sh", Scope: jobs.ScopeSession, Identity: jobs.Identity{Agent: "a", User: "u", Session: "s"}}
	sh := func(script string) string {
		job.Code = "cd /tmp; " + script
		result := p.Run(t.Context(), job)
		require.Equal(t, jobs.Succeeded, result.Status, result.Error+result.Stderr)
		return result.Stdout
	}
	sh("true")
	container, found := p.Visit("", p.Sessions()[0].Key)
	require.True(t, found)
	return uploadTarget{inside.Over(container.Call).Files(""), sh}
}

func TestAnUploadLeavesOneWholeFile(t *testing.T) {
	t.Parallel()
	const size = 3 << 20
	for _, definition := range []sandbox.Definition{sandbox.Default("default"), sandbox.DefaultMachine("default")} {
		s := newUploadTarget(t, definition)
		s.sh("mkdir d; cd d; echo old >alone; echo old >linked; ln linked other; ln -s ../d/later dangling")
		for _, name := range []string{"alone", "linked", "new"} {
			cut := io.MultiReader(strings.NewReader(strings.Repeat("c", size)), iotest.ErrReader(errors.New("cut")))
			_, err := s.Write(t.Context(), "/tmp/d/"+name, cut, 0)
			require.EqualError(t, err, "cut")
		}
		assert.Equal(t, "old\nold\nalone\ndangling\nlinked\nother\n", s.sh("cd d; cat alone linked; ls -A"))

		for _, name := range []string{"alone", "linked", "dangling"} {
			var uploads sync.WaitGroup
			for extra, letter := range []string{"a", "b"} {
				uploads.Go(func() {
					_, err := s.Write(t.Context(), "/tmp/d/"+name, strings.NewReader(strings.Repeat(letter, size+extra)), 0)
					assert.NoError(t, err)
				})
			}
			uploads.Wait()
		}
		for _, name := range []string{"alone", "other", "later"} {
			summary := s.sh("tr -s ab <d/" + name + " | head -c 9; stat -c ' %s %a' d/" + name)
			assert.Contains(t, []string{"a 3145728 644\n", "b 3145729 644\n"}, summary, name)
		}
	}
}

func TestATarIsUnpackedAsGNUTarDoesOrRefused(t *testing.T) {
	t.Parallel()
	s := newUploadTarget(t, sandbox.Default("default"))
	unpack := func(cut int, headers ...tar.Header) error {
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		for _, header := range headers {
			require.NoError(t, archive.WriteHeader(&header))
			_, _ = archive.Write(make([]byte, header.Size))
		}
		require.NoError(t, archive.Close())
		packed.Truncate(packed.Len() - cut)
		_, err := s.Unpack(t.Context(), "/tmp/out", &packed)
		return err
	}
	file := tar.Header{Name: "./d/f", Mode: 0o644, Size: 1000}
	require.NoError(t, unpack(0, file, tar.Header{Name: "./d/f", Typeflag: tar.TypeLink, Linkname: "./d/f"}))
	assert.Equal(t, "1000\n", s.sh("wc -c <out/d/f"), "a file that the tar has twice")

	require.NoError(t, unpack(512, file), "one block of zeros will do")
	require.ErrorContains(t, unpack(1024, file), "cut off")
	link := tar.Header{Name: "a/link", Typeflag: tar.TypeSymlink, Linkname: "/tmp"}
	require.ErrorContains(t, unpack(0, link, tar.Header{Name: "a/./link/b/escaped"}), "leads through a link")
	s.sh("test ! -e b")
	require.NoError(t, unpack(0, link, tar.Header{Name: "a/link2/f"}))
}
