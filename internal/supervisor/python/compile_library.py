"""Writes to stdout a tar, to unpack at the root, of the .pyc files that the standard library lacks."""
from __future__ import annotations

import io
import os
import py_compile
import sys
import tarfile
import tempfile
import warnings
from importlib.util import cache_from_source

# What jobs do not import, or is not the standard library.
PASSED_OVER = {"__pycache__", "site-packages", "dist-packages", "test", "tests", "idlelib", "lib2to3", "turtledemo"}


def compile_folder(folder: str, names: list[str], archive: tarfile.TarFile, scratch: str) -> None:
    cache = os.path.join(folder, "__pycache__")
    cache_exists = os.path.isdir(cache)
    for name in names:
        source = os.path.join(folder, name)
        if not name.endswith(".py") or os.path.exists(cache_from_source(source)):
            continue
        if not py_compile.compile(source, scratch, quiet=2) or not os.path.exists(scratch):
            continue
        if not cache_exists:
            add(archive, cache, None)
            cache_exists = True
        with open(scratch, "rb") as compiled:
            add(archive, cache_from_source(source), compiled.read())
        os.unlink(scratch)


def add(archive: tarfile.TarFile, path: str, content: bytes | None) -> None:
    entry = tarfile.TarInfo(os.path.realpath(path).lstrip("/"))
    if content is None:
        entry.type, entry.mode = tarfile.DIRTYPE, 0o755
    else:
        entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content or b""))


def main() -> None:
    warnings.simplefilter("ignore")
    scratch = os.path.join(tempfile.mkdtemp(), "module.pyc")
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
        for folder, folders, names in os.walk(os.path.dirname(os.__file__)):
            folders[:] = sorted(set(folders) - PASSED_OVER)
            readable = [name for name in sorted(names) if os.access(os.path.join(folder, name), os.R_OK)]
            compile_folder(folder, readable, archive, scratch)


main()
