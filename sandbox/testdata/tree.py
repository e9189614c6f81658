"""Edits some folders at random, or describes them: tree.py edit SEED ODD FOLDER..., or tree.py describe FOLDER..."""
from __future__ import annotations

import hashlib
import os
import random
import shutil
import socket
import stat
import sys
from typing import Callable

NAMES = ["a", "b", "c", "d", "e", ".hidden", "a space", "new\nline", "caf\u00e9", os.fsdecode(b"\xff\xfe"), "n" * 200]
# An image's layer cannot have these, or a deletion of the last.
ODD_NAMES = [".wh.a", ".wh.note", "n" * 255]


def walk(folder: str) -> list[str]:
    paths = []
    for name in sorted(os.listdir(folder)):
        paths.append(os.path.join(folder, name))
        if is_folder(paths[-1]):
            paths += walk(paths[-1])
    return paths


def is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def is_file(path: str) -> bool:
    return stat.S_ISREG(os.lstat(path).st_mode)


def remove(path: str) -> None:
    if os.path.lexists(path):
        (shutil.rmtree if is_folder(path) else os.unlink)(path)


class Editor:
    def __init__(self, seed: int, odd: bool, roots: list[str]) -> None:
        self.random, self.odd, self.roots = random.Random(seed), odd, roots
        # fuse-overlayfs hides names that begin with .wh., and applies an edit of a lower hard link to any of its names.
        with open("/proc/mounts") as mounts:
            root_is_fuse = " / fuse.fuse-overlayfs " in mounts.read()
        self.on_fuse = [root for root in roots if root_is_fuse and os.stat(root).st_dev == os.stat("/").st_dev]
        files = [path for root in self.on_fuse for path in walk(root) if is_file(path)]
        self.spared = {path for path in files if os.lstat(path).st_nlink > 1}

    def old(self, wanted: Callable[[str], bool] = lambda _: True) -> str:
        paths = [path for root in self.roots for path in walk(root) if path not in self.spared]
        return self.random.choice([path for path in paths if wanted(path)])

    def new(self) -> str:
        folder = self.random.choice(self.roots) if self.random.random() < 0.4 else self.old(is_folder)
        odd = self.odd and self.root_of(folder) not in self.on_fuse
        path = os.path.join(folder, self.random.choice(NAMES + ODD_NAMES * odd))
        remove(path)
        return path

    def root_of(self, path: str) -> str:
        """Links stay within one, since on Docker a volume is a mount."""
        return next(root for root in self.roots if path.startswith(root))

    def write(self) -> None:
        with open(self.new(), "wb") as file:
            file.write(self.random.randbytes(self.random.choice([0, 1, 100, 5000, 300_000])))

    def write_sparse(self) -> None:
        with open(self.new(), "wb") as file:
            file.seek(3_000_000 if self.odd else 20_000)
            file.write(b"between holes")
            file.truncate(file.tell() + 10_000)

    def edit_unseen(self) -> None:
        path = self.old(is_file)
        before = os.stat(path)
        with open(path, "r+b") as file:
            file.write(self.random.randbytes(min(before.st_size, 8)))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def make_folder(self) -> None:
        os.mkdir(self.new())

    def remake_folder(self) -> None:
        path = self.old(is_folder)
        remove(path)
        os.mkdir(path)

    def delete(self) -> None:
        remove(self.old())

    def rename(self) -> None:
        target = self.new()
        os.rename(self.old(lambda path: path.startswith(self.root_of(target)) and not is_folder(path)), target)

    def link(self) -> None:
        target = self.new()
        os.link(self.old(lambda path: path.startswith(self.root_of(target)) and is_file(path)), target)

    def symlink(self) -> None:
        os.symlink(self.random.choice(["/etc/passwd", "../../..", "nowhere", "/"]), self.new())

    def make_special(self) -> None:
        path = self.new()
        if not self.odd:
            return os.mkfifo(path)
        os.chdir(os.path.dirname(path))
        remove("socket")
        socket.socket(socket.AF_UNIX).bind("socket")

    def set_owner(self) -> None:
        os.lchown(self.old(), self.random.choice([0, 1000, 4242]), self.random.choice([0, 42, 1000]))

    def set_mode(self) -> None:
        path = self.old(lambda path: not os.path.islink(path))
        os.chmod(path, self.random.choice([0o700, 0o755, 0o1777, 0o2750, 0o4711, 0o6755]))

    def set_time(self) -> None:
        moment = self.random.choice([0, 1, 1_700_000_000_123_456_789] + [-10**9] * self.odd)
        os.utime(self.old(), ns=(moment, moment), follow_symlinks=False)

    def set_xattr(self) -> None:
        path = self.old(lambda path: is_file(path) or is_folder(path))
        name = "user." + self.random.choice("xyz")
        os.setxattr(path, name, self.random.choice([b"1", b"\0\xff\n"] + [b""] * self.odd))

    def remove_xattr(self) -> None:
        path = self.old(lambda path: bool(xattrs(path)))
        os.removexattr(path, xattrs(path)[0][0])

    def run(self) -> None:
        edits = [self.write, self.make_folder] * 4 + [
            self.write_sparse, self.edit_unseen, self.edit_unseen, self.remake_folder, self.delete, self.rename,
            self.link, self.link, self.symlink, self.make_special, self.set_owner, self.set_mode, self.set_time,
            self.set_xattr, self.set_xattr, self.remove_xattr,
        ]
        for _ in range(120):
            try:
                self.random.choice(edits)()
            except (IndexError, OSError):  # there is nothing to pick, or the file system refuses
                pass


def xattrs(path: str) -> list[tuple[str, bytes]]:
    names = sorted(name for name in os.listxattr(path, follow_symlinks=False) if name.startswith("user."))
    return [(name, os.getxattr(path, name, follow_symlinks=False)) for name in names]


def describe(roots: list[str]) -> None:
    first_names: dict[tuple[int, int, str], str] = {}
    for path in (path for root in roots for path in walk(root)):
        status = os.lstat(path)
        facts: list[object] = [path, stat.filemode(status.st_mode), status.st_uid, status.st_gid, xattrs(path)]
        if not path.startswith("/volume/") or is_file(path):  # Docker fills a volume with new folders
            facts.append(status.st_mtime_ns)
        if is_file(path):
            with open(path, "rb") as file:
                facts.append(hashlib.sha256(file.read()).hexdigest()[:12])
            # A file that an overlay has copied up may keep the number of its other names.
            facts.append(first_names.setdefault((status.st_dev, status.st_ino, repr(facts[1:])), path))
        elif os.path.islink(path):
            facts.append(os.readlink(path))
        print(ascii(facts).replace("n" * 200, "n..."))


if sys.argv[1] == "edit":
    Editor(int(sys.argv[2]), sys.argv[3] == "true", sys.argv[4:]).run()
else:
    describe(sys.argv[2:])
