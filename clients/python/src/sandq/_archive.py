"""Folders as tar files. An archive from a sandbox is untrusted."""
from __future__ import annotations

import os
import shutil
import tarfile
from pathlib import Path
from typing import IO, Union

LocalPath = Union[str, "os.PathLike[str]"]


def pack(folder: LocalPath, into: IO[bytes]) -> None:
    with tarfile.open(fileobj=into, mode="w") as archive:
        for child in sorted(Path(folder).iterdir()):
            archive.add(child, child.name)


def unpack(source: IO[bytes], folder: LocalPath) -> list[str]:
    """Writes nothing outside the folder, and leaves no link that points out of it. Returns the names left out."""
    root = Path(os.path.realpath(folder))
    root.mkdir(parents=True, exist_ok=True)
    source.seek(0)
    left_out, links = [], []
    with tarfile.open(fileobj=source, mode="r:") as archive:
        try:
            for member in archive:
                path = root / member.name
                if path == root:
                    continue
                inside = ".." not in Path(member.name).parts and _is_inside(path.parent, root)
                if not (inside and _place(archive, member, path)):
                    left_out.append(member.name)
                elif member.issym():
                    links.append((member.name, Path(os.path.realpath(path.parent)) / path.name))
        finally:  # one link can redirect another, so they are checked last
            while bad := [(name, link) for name, link in links if link.is_symlink() and not _is_inside(link, root)]:
                for name, link in bad:
                    link.unlink(missing_ok=True)
                    left_out.append(name)
    return left_out


def _is_inside(path: Path, root: Path) -> bool:
    """Whether path resolves to a place under root. False for a link that loops or cannot be read."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError:
        return False
    return Path(os.path.realpath(path)).is_relative_to(root)


def _place(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> bool:
    if member.issparse() or not (member.isdir() or member.isfile() or member.issym()):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or path.is_file():
        path.unlink()
    if member.isdir():
        path.mkdir(exist_ok=True)
    elif member.issym():
        path.symlink_to(member.linkname)
    elif content := archive.extractfile(member):
        with path.open("xb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(member.mode & 0o755 | 0o600)
    return True
