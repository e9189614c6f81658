"""A step as the process that starts it sees it."""
from __future__ import annotations

import marshal
import os

from . import folders, processes

EXEC, PYTHON, CELL, COLLECT = range(4)
# The request's descriptor, which follows stdin, stdout and stderr.
FILE = 3

# A child answers by replacing its request with this byte, a kind and a text.
REPORTED = b"!"
NOT_FOUND, NOT_PREPARED, CELL_DONE = b"N", b"P", b"C"
# The exit code that goes with the first two.
NOT_RUN = 127


class Request:
    mode: int
    folder: bytes
    argv: list[bytes]
    env: dict[bytes, bytes]
    collect_limit: int
    fresh: bool  # the folder must be emptied first
    cluttered: bool  # the folder or the home may hold Python modules
    source_path = source = b""

    def __init__(self) -> None:
        os.set_inheritable(FILE, False)
        data = os.pread(FILE, os.fstat(FILE).st_size, 0)
        os.ftruncate(FILE, 0)  # its pages count against the job's memory
        (self.mode, self.folder, self.fresh, self.cluttered,
         self._files, self.argv, self.env, self.collect_limit) = marshal.loads(data)

    def prepare(self) -> None:
        _make_folder(folders.HOME)
        _make_folder(self.folder)
        if self.fresh:
            folders.empty(self.folder)
        os.chdir(self.folder)
        for path, data, permissions in self._files:
            _write(path, data, permissions)
        if self._files:
            self.source_path, self.source, _ = self._files[0]
        del self._files


def receive(mark: int = 0) -> Request | None:
    """Reads the request and puts its files in place, or reports why not."""
    try:
        if mark:
            processes.mark_self(mark)
        step = Request()
        step.prepare()
        return step
    except (OSError, ValueError) as error:
        report(NOT_PREPARED, str(error))
        return None


def report(kind: bytes, text: str) -> None:
    os.ftruncate(FILE, 0)
    os.pwrite(FILE, kind + text.encode(errors="replace"), 1)
    os.pwrite(FILE, REPORTED, 0)  # last, so that a report is never seen in part


def report_not_found(step: Request, error: OSError) -> None:
    report(NOT_FOUND, f"{os.fsdecode(step.argv[0])}: {error.strerror}")


def _make_folder(path: bytes) -> None:
    if not os.access(path, os.F_OK):  # an exception would touch dozens of pages
        try:
            os.mkdir(path)
        except FileExistsError:
            pass
        except FileNotFoundError:
            os.makedirs(path)


def _write(path: bytes, data: bytes, permissions: int) -> None:
    # Always a new file: the old one may be a FIFO, a link, or a script that is still being read.
    create = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    if os.access(path, os.F_OK):
        os.unlink(path)
    try:
        fd = os.open(path, create, permissions)
    except FileExistsError:  # a dangling link
        os.unlink(path)
        fd = os.open(path, create, permissions)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path))
        fd = os.open(path, create, permissions)
    written = 0
    while written < len(data):
        written += os.write(fd, data[written:])
    os.close(fd)
