"""PID 1's ends of one child's files and pipes."""
from __future__ import annotations

import os

from . import folders, linux, request, wire


class Channels:
    def __init__(self, pid: int, flags: int) -> None:
        self.pid = pid  # zero until a spawned command has started
        self.plain = bool(flags & wire.PLAIN)
        if self.plain:
            folders.make_usual()
            self.request = os.open(folders.JOB + b"/main.py", os.O_RDWR | os.O_CREAT, 0o666)
        else:
            self.request = os.memfd_create("request")
        # A file, as with "<": programs ask for its size, and a large one cannot deadlock.
        self.stdin = os.memfd_create("stdin")
        self.stdout, stdout = os.pipe()
        self.stderr, stderr = os.pipe()
        # PID 1 keeps both ends of each pipe, so that their closing does not wake it.
        self.theirs: tuple[int, ...] = (self.stdin, stdout, stderr, self.request)
        self._inputs: tuple[int, ...] = self.theirs
        if flags & wire.CELL:
            bell, self.ring = os.pipe()
            self.theirs += (bell,)
            self._inputs += (bell, self.ring)
        linux.private.update(self._inputs, (self.stdout, self.stderr))

    def empty_inputs(self) -> None:
        os.ftruncate(self.request, 0)
        os.ftruncate(self.stdin, 0)

    def close_inputs(self) -> None:
        for fd in self._inputs:
            linux.release(fd)

    def has_reported(self) -> bool:
        return not self.plain and os.pread(self.request, 1, 0) == request.REPORTED
