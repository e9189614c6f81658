"""Doing once, before any fork, what every child will do.

Python fills its caches, and the loader binds each C function, on first use; in a child, that writes to pages.
"""
from __future__ import annotations

import _socket
import contextlib
import io
import os
import resource
import sys
import time

from . import processes

PROGRAM = b"""
from typing import *
def f(a: List[int], b: Optional[str] = None, *, c: Dict[str, int] = {}) -> Tuple[int, int]:
    "A docstring."
    assert sorted(x for x in a) != [1.5, 2j], f"{a!r:>3} \\u00e9"
    return List[str], List[float], List[Any], List[List[int]]
print(*f(list(map(int, input().split()))), abs(-0.5), sep=" ")
"""


def rehearse() -> None:
    with contextlib.suppress(OSError):
        os.setsid()
    near, far = _socket.socketpair()
    near.send(b"!")
    far.recvmsg(8, 64)
    near.close()
    far.close()

    resource.setrlimit(processes.RLIMIT_LOCKS, resource.getrlimit(processes.RLIMIT_LOCKS))
    os.access("/", os.F_OK)
    streams = sys.stdin, sys.stdout
    with io.FileIO(os.memfd_create("rehearsal"), "r+") as file:
        file.truncate()
        os.pwrite(file.fileno(), b"2 1\n", 0)
        sys.stdin = io.TextIOWrapper(io.BufferedReader(io.FileIO(file.fileno(), closefd=False)))
        sys.stdout = io.TextIOWrapper(file, write_through=True)
        exec(compile(PROGRAM, "", "exec", dont_inherit=True), {})
        sys.stdin, sys.stdout = streams
    time.process_time()
