"""Doing once, before any fork, what every child will do.

Python fills its caches, and the loader binds each C function, on first use; in a child, that writes to pages.
"""
from __future__ import annotations

import _socket
import contextlib
import io
import os
import sys
import time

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

    os.access("/", os.F_OK)
    streams = sys.stdin, sys.stdout
    with io.FileIO(os.dup(0), "r+") as file:  # the zygote's stdin is a scratch file
        os.pwrite(file.fileno(), b"2 1\n", 0)
        sys.stdin = io.TextIOWrapper(io.BufferedReader(io.FileIO(file.fileno(), closefd=False)))
        sys.stdout = io.TextIOWrapper(file, write_through=True)
        exec(compile(PROGRAM, "", "exec", dont_inherit=True), {})
        sys.stdin, sys.stdout = streams
    os.lseek(0, 0, os.SEEK_SET)
    os.pread(0, os.fstat(0).st_size, 0)
    time.process_time()
