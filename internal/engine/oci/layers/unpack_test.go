//go:build linux

package layers

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/internal/engine/oci/shim"
	"github.com/sandq/sandq/limits"
)

// netRaw is cap_net_raw=ep, as security.capability holds it.
const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

func TestLayersMountAsTheirImageMeans(t *testing.T) {
	s := openStore(t, Options{})
	owned, ping := file("bin/owned", "x"), file("bin/ping", "x").withXattr("security.capability", netRaw)
	owned.Uid, owned.Gid, owned.Mode = 1000, 42, 0o4750
	again := entry{Header: owned.Header}
	again.Typeflag, again.Name, again.Linkname = tar.TypeLink, "bin/again", "bin/owned"
	image := importImage(t, s, "example/one",
		tarOf(t, file("gone", ""), file("cleared/old", ""), file("kept/old", ""), owned, ping,
			again, file("noted", "").withXattr("user.note", "hello")),
		tarOf(t, file(".wh.gone", ""), file("cleared/.wh..wh..opq", ""), file("cleared/new", ""), file("/kept/new", ""),
			special(tar.TypeSymlink, "alias", "/kept"), file("alias/through", "")))
	assert.Equal(t, "example/one:latest", image.Name)
	assert.Equal(t, "7", image.Config.User)
	byID, err := s.Find(image.ID)
	require.NoError(t, err)
	assert.Equal(t, image, byID)

	c := hold(t, s, image)
	assert.Equal(t, "alias bin cleared kept noted cleared/new kept/new kept/old kept/through\n",
		c.run(t, `echo * cleared/* kept/*`))
	assert.Equal(t, "2\n", c.run(t, `stat -c %h bin/owned`))
	attributes := "1000:42 4750\n"
	if shim.IDs().UIDs == 1 {
		attributes = "0:0 750\n"
	}
	assert.Equal(t, attributes, c.run(t, `stat -c '%u:%g %a' bin/owned`))
	assert.Equal(t, "['user.note'] ['security.capability']\n",
		c.run(t, `python3 -c 'import os; print(os.listxattr("noted"), os.listxattr("bin/ping"))'`))
	info, err := os.Stat(s.path())
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o700), info.Mode().Perm(), "other users could run its setuid files")
}

func TestManyAndRepeatedLayersMount(t *testing.T) {
	s := openStore(t, Options{})
	repeated := tarOf(t, file("same", "repeated"))
	all := [][]byte{repeated}
	for i := range 126 {
		all = append(all, tarOf(t, file(fmt.Sprint(i), ""), file("same", "other")))
	}
	c := hold(t, s, importImage(t, s, "deep", append(all, repeated)...))
	assert.Equal(t, "127\nrepeated", c.run(t, `ls | wc -l; cat same`))
	assert.Equal(t, 127, storedLayers(t, s))
}

// hostileLayers aim at a folder "outside" beside the layer's own, which has the file "secret".
func hostileLayers(t testing.TB, outside string) (all [][]byte) {
	device := special(tar.TypeChar, "null", "")
	device.Devmajor, device.Devminor = 1, 3
	for _, entries := range [][]entry{
		{file("../outside/new", "x")},
		{file(outside+"/new", "x")},
		{special(tar.TypeSymlink, "out", outside), file("out/secret", "x")},
		{special(tar.TypeSymlink, "out", "../outside"), file("out/.wh.secret", "")},
		{special(tar.TypeSymlink, "out", "../outside"), file("out/.wh..wh..opq", "")},
		{special(tar.TypeSymlink, "out", outside+"/secret"), file("out", "x")},
		{special(tar.TypeSymlink, "out", outside+"/secret").withXattr("user.mark", "x")},
		{special(tar.TypeSymlink, "out", outside+"/secret"), special(tar.TypeLink, "hard", "out")},
		{special(tar.TypeSymlink, "out", outside), special(tar.TypeLink, "hard", "out/secret")},
		{special(tar.TypeSymlink, "out", outside), special(tar.TypeLink, "hard", "out"), file("hard/new", "x")},
		{special(tar.TypeDir, "d", ""), special(tar.TypeSymlink, "d", outside)},
		{special(tar.TypeLink, "hard", "../outside/secret")},
		{special(tar.TypeSymlink, "loop", "loop"), file("loop/x", "")},
		{special(tar.TypeFifo, "pipe", ""), file("pipe/.wh.x", "")},
		{file(".wh...", "")},
		{device, special(tar.TypeBlock, "disk", "")},
		{special(tar.TypeDir, "d", "").withXattr("trusted.overlay.redirect", "/etc")},
		{special(tar.TypeDir, "d", "").withXattr("user.overlay.redirect", "/etc")},
		{file("f", "").withXattr("trusted.overlay.metacopy", "y")},
	} {
		all = append(all, tarOf(t, entries...))
	}
	return all
}

// statsOf describes all that is in a folder, and each change to it.
func statsOf(t testing.TB, folder string) (all []string) {
	require.NoError(t, filepath.WalkDir(folder, func(path string, _ fs.DirEntry, _ error) error {
		var stat unix.Stat_t
		err := unix.Lstat(path, &stat)
		all = append(all, fmt.Sprint(path, stat.Ino, stat.Ctim, stat.Nlink, stat.Size))
		return err
	}))
	return all
}

func FuzzALayerStaysInItsFolder(f *testing.F) {
	parent := f.TempDir()
	outside, files := filepath.Join(parent, "outside"), filepath.Join(parent, "files")
	require.NoError(f, os.Mkdir(outside, 0o700))
	require.NoError(f, os.WriteFile(filepath.Join(outside, "secret"), []byte("secret"), 0o600))
	before := statsOf(f, outside)
	for _, layer := range hostileLayers(f, outside) {
		f.Add(layer)
	}
	f.Fuzz(func(t *testing.T, layer []byte) {
		require.NoError(t, os.Mkdir(files, 0o755))
		defer func() { require.NoError(t, shim.RemoveAll(context.Background(), files)) }()
		_, _ = unpack(t.Context(), bytes.NewReader(layer), files, nil, &allowance{most: limits.MiB})
		assert.Equal(t, before, statsOf(t, outside))
		beside, err := os.ReadDir(parent)
		require.NoError(t, err)
		assert.Len(t, beside, 2)
		_ = filepath.WalkDir(files, func(path string, _ fs.DirEntry, _ error) error {
			var stat unix.Stat_t
			_ = unix.Lstat(path, &stat)
			assert.True(t, stat.Rdev == 0 && stat.Mode&unix.S_IFMT != unix.S_IFBLK, "%s is a device", path)
			names := make([]byte, 4096)
			size, _ := unix.Llistxattr(path, names)
			assert.NotRegexp(t, `(^|\x00)(trusted|user)\.overlay\.[^o]`, string(names[:max(size, 0)]))
			return nil
		})
	})
}

func TestALayerIsBounded(t *testing.T) {
	nearlyAll := &allowance{most: limits.MiB}
	nearlyAll.entries.Store(maxImageEntries - 1)
	for refusal, c := range map[string]struct {
		left  *allowance
		layer []byte
	}{
		"more than 1MiB":   {&allowance{most: limits.MiB}, tarOf(t, file("big", strings.Repeat("x", 1<<20+1)))},
		"more than 64KiB":  {&allowance{most: 64 * limits.KiB}, tarOf(t, file(strings.Repeat("d/", 20)+"f", ""))},
		"4000000 files":    {nearlyAll, tarOf(t, file("a", ""), file("b", ""))},
		"longer than 4096": {&allowance{most: limits.MiB}, tarOf(t, file(strings.Repeat("d/", 3000)+"f", ""))},
	} {
		_, err := unpack(t.Context(), bytes.NewReader(c.layer), t.TempDir(), nil, c.left)
		assert.ErrorContains(t, err, refusal)
	}
}

func TestADerivedLayerKeepsItsBasesFoldersAndLinks(t *testing.T) {
	s := openStore(t, Options{})
	sticky := special(tar.TypeDir, "usr/lib", "")
	sticky.Mode = 0o1777
	base := importImage(t, s, "base", tarOf(t, sticky, special(tar.TypeSymlink, "lib", "usr/lib")))
	write := func(to io.Writer) error {
		_, err := to.Write(tarOf(t, file("lib/cache/x.pyc", "compiled")))
		return err
	}
	fail := func(to io.Writer) error { _ = write(to); return assert.AnError }
	require.ErrorIs(t, s.Derive(t.Context(), base, "key", fail), assert.AnError)
	_, err := s.Derived("key")
	require.ErrorIs(t, err, ErrNoImage)

	require.NoError(t, s.Derive(t.Context(), base, "key", write))
	derived, err := s.Derived("key")
	require.NoError(t, err)
	c := hold(t, s, derived)
	assert.Equal(t, "usr/lib\n1777\ncompiled", c.run(t, `readlink lib; stat -c %a usr/lib; cat usr/lib/cache/x.pyc`))

	c.remove(t)
	release, err := s.Pin(base)
	require.NoError(t, err)
	importImage(t, s, "base", tarOf(t, file("newer", "")))
	assert.Equal(t, 3, storedLayers(t, s), "a pinned image outlasts its name")
	release()
	require.NoError(t, s.Collect())
	_, err = s.Derived("key")
	require.ErrorIs(t, err, ErrNoImage, "it goes with its base")
	assert.Equal(t, 1, storedLayers(t, s))
}

const describeTree = `python3 -c '
import hashlib, os, stat
for folder, folders, files, at in os.fwalk("."):
    folders.sort()
    for name in sorted(folders + files):
        s = os.lstat(name, dir_fd=at)
        path = f"/proc/self/fd/{at}/{name}"
        xattrs = {x: os.getxattr(path, x, follow_symlinks=False) for x in os.listxattr(path, follow_symlinks=False)}
        content = os.readlink(path) if stat.S_ISLNK(s.st_mode) else None
        if stat.S_ISREG(s.st_mode):
            content = s.st_size, s.st_nlink, hashlib.md5(open(path, "rb").read(1 << 21)).hexdigest()
        print(len(folder), name[:20], oct(s.st_mode), s.st_uid, s.st_gid, s.st_mtime_ns, sorted(xattrs.items()), content)
'`

func TestASnapshotIsExact(t *testing.T) {
	s := openStore(t, Options{})
	base := importImage(t, s, "base", tarOf(t, file("gone", ""), file("remade/old", ""), file("edited", "x = 1")))
	first := hold(t, s, base)
	first.run(t, `rm -r gone remade; mkdir remade; echo new >remade/new; printf 'x = 2' >edited; touch -d @0 edited
		echo note >.wh.note; echo a >linked; ln linked again; ln -s /nowhere dangling; mkfifo pipe
		truncate -s 1M sparse; echo data >>sparse; truncate -s 100G sparse
		touch setuid; chown 1000:42 setuid || true; chmod 6711 setuid; mkdir -m 0 closed
		python3 -c '
import os, socket
socket.socket(socket.AF_UNIX).bind("socket")
os.setxattr("linked", "user.note", b"\0hello")
os.setxattr("setuid", "security.capability", bytes([1, 0, 0, 2, 0, 32] + [0] * 14))
for _ in range(25):
    os.mkdir("d" * 200)
    os.chdir("d" * 200)
open("deep", "w").write("past PATH_MAX")'`)
	want := first.run(t, describeTree)
	require.Contains(t, want, ".wh.note")
	require.NotContains(t, want, "gone")

	snapshot := first.snapshot(t, s, "first")
	assert.Less(t, snapshot.Bytes, limits.MiB, "holes stay holes")
	first.run(t, `echo later >linked`)
	first.remove(t)
	second := hold(t, s, snapshot)
	assert.Equal(t, want, second.run(t, describeTree))

	second.run(t, `rm .wh.note; printf 'x = 3' >edited; touch -d @0 edited`)
	assert.Equal(t, second.run(t, describeTree), hold(t, s, second.snapshot(t, s, "second")).run(t, describeTree))
}

func TestATreeTooDeepToMeasureCountsAsEndless(t *testing.T) {
	folder := t.TempDir()
	root, err := os.OpenRoot(folder)
	require.NoError(t, err)
	defer root.Close()
	require.NoError(t, root.MkdirAll(strings.Repeat("d/", deepest+1), 0o700))
	size, err := Size(t.Context(), folder)
	require.NoError(t, err)
	assert.Equal(t, endless, size)
}
