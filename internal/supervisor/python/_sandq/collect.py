"""Writes the regular files that match some globs to stdout. Links are never followed."""
from __future__ import annotations

import os
import stat
import struct
from typing import Iterator

ENTRY = struct.Struct("<BHI")
PLAIN, EXECUTABLE, TOO_LARGE = range(3)
DEEPEST = 64


def send(globs: list[bytes], limit: int) -> None:
    seen = set()
    with open(1, "wb", closefd=False) as out:
        for glob in globs:
            for path in _matches(b"", [part for part in glob.split(b"/") if part not in (b"", b".")], set()):
                if path in seen:
                    continue
                seen.add(path)
                try:
                    # In a session, another process may just have put a FIFO or a link there.
                    file = open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
                except OSError:
                    continue
                with file:
                    status = os.fstat(file.fileno())
                    if status.st_size > limit:
                        out.write(ENTRY.pack(TOO_LARGE, len(path), 0) + path)
                    elif stat.S_ISREG(status.st_mode):
                        limit -= status.st_size
                        out.write(ENTRY.pack(bool(status.st_mode & stat.S_IXUSR), len(path), status.st_size) + path)
                        for left in range(status.st_size, 0, -65536):
                            out.write(file.read(min(left, 65536)).ljust(min(left, 65536), b"\0"))


def _matches(folder: bytes, parts: list[bytes], visited: set[tuple[bytes, int]]) -> Iterator[bytes]:
    from fnmatch import fnmatchcase
    if (folder, len(parts)) in visited or folder.count(b"/") > DEEPEST:
        return
    visited.add((folder, len(parts)))
    try:
        entries = sorted(os.scandir(folder or b"."), key=lambda entry: entry.name)
    except OSError:
        return
    part, rest = parts[0], parts[1:]
    if part == b"**":
        yield from _matches(folder, rest or [b"*"], visited)
    for entry in entries:
        if entry.name != part and not fnmatchcase(os.fsdecode(entry.name), os.fsdecode(part)):
            continue
        if entry.is_dir(follow_symlinks=False) and (rest or part == b"**"):
            yield from _matches(folder + entry.name + b"/", parts if part == b"**" else rest, visited)
        elif entry.is_file(follow_symlinks=False) and not rest:
            yield folder + entry.name
