package changes

import (
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Pack writes the stream of some trees, one upon the other. They must not change meanwhile.
func Pack(to io.Writer, trees ...Tree) error {
	w := NewWriter(to)
	for _, tree := range trees {
		p := &packer{Tree: tree, to: w, links: map[inode]string{}}
		if err := p.packTree(); err != nil {
			return err
		}
	}
	return w.Close()
}

// inode has a time too, since a file that an overlay has copied up may keep the number of its other names.
type inode struct {
	device, number uint64
	changed        unix.Timespec
}

type packer struct {
	Tree
	to *Writer
	// links has the first path of each file that has several.
	links map[inode]string
	// unwritten are unchanged folders, which are needed only if something in them has changed.
	unwritten []*Entry
}

// visit is one folder in a tree, in its base and in its upper.
type visit struct {
	folder, base, upper int
	path                string
	depth               int
	device              uint64
}

func (p *packer) packTree() error {
	root, rootErr := openRoot(p.Root)
	base, baseErr := openRoot(p.Base)
	upper, upperErr := openRoot(p.Upper)
	defer release(root, base, upper)
	if err := errors.Join(rootErr, baseErr, upperErr); err != nil {
		return err
	}
	resolved := func(names []string) (all []string) {
		for _, name := range names {
			all = append(all, resolve(root, name))
		}
		return all
	}
	p.Volumes = resolved(p.Volumes)
	if p.Only == nil {
		return p.packFolder(visit{folder: root, base: base, upper: upper})
	}
	for _, name := range resolved(p.Only) {
		if err := p.packOnly(root, name); err != nil {
			return at(name, err)
		}
	}
	return nil
}

func (p *packer) packOnly(root int, name string) error {
	folder, err := openBelow(root, name)
	if err != nil {
		return err
	}
	defer release(folder)
	p.unwritten = nil
	for part := range strings.SplitSeq(name[1:], "/") {
		p.unwritten = append(p.unwritten, &Entry{Kind: Way, Depth: len(p.unwritten), Name: part})
	}
	return p.packFolder(visit{folder: folder, base: none, upper: none, path: name, depth: len(p.unwritten)})
}

func (p *packer) packFolder(v visit) error {
	var own unix.Stat_t
	names, namesErr := namesIn(v.folder)
	former, formerErr := namesIn(v.base)
	if err := errors.Join(namesErr, formerErr, unix.Fstat(v.folder, &own)); err != nil {
		return err
	}
	if v.depth > Deepest && len(names) > 0 {
		return errors.New("it is more than " + strconv.Itoa(Deepest) + " folders deep")
	}
	v.device = own.Dev
	for _, name := range former {
		if _, stays := slices.BinarySearch(names, name); !stays && !slices.Contains(p.Skip, v.path+"/"+name) {
			if err := p.write(&Entry{Kind: Deleted, Depth: v.depth, Name: name}); err != nil {
				return err
			}
		}
	}
	for _, name := range names {
		if path := v.path + "/" + name; !slices.Contains(p.Skip, path) {
			if err := p.packName(v, name, path); err != nil {
				return at(path, err)
			}
		}
	}
	return nil
}

func (p *packer) write(e *Entry) error {
	for _, folder := range p.unwritten {
		_ = p.to.Add(folder)
	}
	p.unwritten = nil
	return p.to.Add(e)
}

// same goes by the time of the inode's last change, which no program can set.
func same(a, b *unix.Stat_t) bool {
	return b != nil && a.Ctim == b.Ctim && a.Mtim == b.Mtim && a.Mode == b.Mode && a.Size == b.Size &&
		a.Uid == b.Uid && a.Gid == b.Gid
}

func (p *packer) packName(v visit, name, path string) error {
	stat, err := lookUp(v.folder, name)
	if err != nil {
		return err
	} else if stat == nil {
		return errors.New("it is listed, but cannot be found")
	}
	former, formerErr := lookUp(v.base, name)
	upper, upperErr := lookUp(v.upper, name)
	if err := errors.Join(formerErr, upperErr); err != nil {
		return err
	}
	changed := upper != nil || !same(stat, former)
	e := &Entry{
		Depth: v.depth, Name: name, Mode: stat.Mode & 0o7777, UID: int(stat.Uid), GID: int(stat.Gid),
		Seconds: stat.Mtim.Sec, Nanoseconds: stat.Mtim.Nsec,
	}
	if !isFolder(stat) {
		if !changed {
			return nil
		}
		return p.packFile(v, e, path, stat)
	}
	isVolume := slices.Contains(p.Volumes, path)
	hasVolume := slices.ContainsFunc(p.Volumes, func(volume string) bool { return strings.HasPrefix(volume, path+"/") })
	if !isVolume && (stat.Dev != v.device || (!changed && p.Upper != "" && !hasVolume)) {
		return nil
	}
	e.Kind = Folder
	if isVolume {
		e.Kind, changed, former, upper = EmptyFolder, true, nil, nil
	}
	child := visit{base: none, upper: none, path: path, depth: v.depth + 1}
	child.folder, err = openFolder(v.folder, name)
	if isFolder(former) {
		child.base, formerErr = openFolder(v.base, name)
	}
	if isFolder(upper) {
		child.upper, upperErr = openFolder(v.upper, name)
	}
	defer release(child.folder, child.base, child.upper)
	if err := errors.Join(err, formerErr, upperErr, p.readXattrs(byPath(v.folder, name), e)); err != nil {
		return err
	}
	return p.descend(child, e, changed)
}

func (p *packer) descend(v visit, e *Entry, changed bool) error {
	if !changed {
		p.unwritten = append(p.unwritten, e)
	} else if err := p.write(e); err != nil {
		return err
	}
	err := p.packFolder(v)
	p.unwritten = p.unwritten[:max(0, len(p.unwritten)-1)] // this folder, unless all were written
	return err
}

func (p *packer) packFile(v visit, e *Entry, path string, stat *unix.Stat_t) (err error) {
	switch kind := stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFREG:
		e.Kind, e.Size = File, stat.Size
	case kind == unix.S_IFLNK:
		e.Kind = Symlink
		e.Target, err = os.Readlink(byPath(v.folder, e.Name))
	case kind == unix.S_IFIFO:
		e.Kind = Pipe
	case kind == unix.S_IFSOCK:
		e.Kind = Socket
	case kind == unix.S_IFCHR && stat.Rdev == 0 && p.Overlay != "":
		return p.write(&Entry{Kind: Deleted, Depth: e.Depth, Name: e.Name})
	case kind == unix.S_IFCHR && harmless(int64(stat.Rdev)):
		e.Kind, e.Size = Device, int64(stat.Rdev)
	case p.SkipDevices:
		return nil
	default:
		return errors.New("it is a device")
	}
	if err := errors.Join(err, p.readXattrs(byPath(v.folder, e.Name), e)); err != nil {
		return err
	}
	identity := inode{stat.Dev, stat.Ino, stat.Ctim}
	if first, seen := p.links[identity]; seen {
		e.Kind, e.Target, e.Size = Link, first, 0
	} else if stat.Nlink > 1 {
		p.links[identity] = path[1:]
	}
	if err := p.write(e); err != nil || e.Kind != File {
		return err
	}
	if e.Size > 0 {
		err = p.packContent(v.folder, e)
	}
	return errors.Join(err, p.to.EndFile())
}

// packContent keeps holes, since a sparse file may be far larger than the disk.
func (p *packer) packContent(folder int, e *Entry) error {
	// With no freezer, it may have become a pipe.
	fd, err := unix.Openat(folder, e.Name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), e.Name)
	defer func() { _ = file.Close() }()
	// FUSE may hold writes back from the file in which it looks for holes, until a close.
	if other, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
		release(other)
	}
	for end := int64(0); end < e.Size; {
		start, err := unix.Seek(fd, end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= e.Size {
			break
		}
		hole, holeErr := unix.Seek(fd, start, unix.SEEK_HOLE)
		if err != nil || holeErr != nil || hole <= start { // the file system does not say
			start, hole = end, e.Size
		}
		length := min(hole, e.Size) - start
		if err := p.to.Piece(start-end, length, io.NewSectionReader(file, start, length)); err != nil {
			return err
		}
		end = start + length
	}
	return nil
}

func (p *packer) readXattrs(file string, e *Entry) error {
	names, err := xattrNames(file)
	left := largestXattrs
	for _, name := range names {
		own, isOverlays := strings.CutPrefix(name, p.Overlay)
		isOverlays = isOverlays && p.Overlay != ""
		if !isOverlays && !carried(name) {
			continue
		}
		value := make([]byte, 64<<10)
		size, err := unix.Lgetxattr(file, name, value)
		if err != nil {
			return os.NewSyscallError("reading attribute "+strconv.Quote(name), err)
		}
		switch {
		case !isOverlays:
			e.Xattrs, left = append(e.Xattrs, Xattr{name, string(value[:size])}), left-len(name)-size
		case own == "opaque" && e.Kind == Folder && string(value[:size]) == "y":
			e.Kind = EmptyFolder
		case own == "redirect" || own == "metacopy" || strings.HasPrefix(own, "overlay."):
			return errors.New("it has overlayfs's attribute " + strconv.Quote(name))
		}
	}
	if left < 0 {
		return errors.New("its attributes take more than 256 KiB")
	}
	return err
}
