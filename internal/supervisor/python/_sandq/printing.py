"""Making print as cheap as in plain Python, without losing what a stopped program has printed.

Output starts unbuffered, as in a real interpreter with PYTHONUNBUFFERED. A program that keeps printing gets a
buffer if it cannot tell: if it has no other way to its stdout, and none to end without a flush. Before the
supervisor stops a program, it sends a signal that empties the buffer.
"""
from __future__ import annotations

import _signal
import atexit
import io
import os
import re
import sys
from contextlib import suppress
from typing import Any, Callable

WRITES_BEFORE_BUFFERING = 200
FLUSH_SIGNAL = 63

# Modules that give a program no way round sys.stdout.
CONTAINED_MODULES = frozenset(b"""
    __future__ abc array atexit bisect builtins cmath collections copy dataclasses datetime decimal enum fractions
    functools gc graphlib hashlib heapq io itertools json math numbers numpy operator os pprint queue random re
    resource sortedcontainers statistics string struct sys textwrap threading time timeit traceback types typing
    unicodedata
""".split())
IMPORTS = rb"\bfrom\s+([\w.]+)\s+import\b|\bimport\b((?:\\\r?\n|[^\n;#])*)"
# Of os and open, only the uses that are common in reading input are let through.
HARMLESS = rb"""(?x)
    \bimport\s+(?:\w+\s*,\s*)*os\b(?!\s+as\b) | \bos\.(?:environ|fstat|getcwd|getenv|path|read)\b
    | \bopen\(\s*(?:0|"[\w.-]+"|'[\w.-]+')\s*[,)]"""
WAYS_ROUND = rb"\b(?:_?os|exec|__import__|modules|FileIO|open)\b"

allowed = True
_stdout: Any = sys.stdout
_raw = _stdout.buffer
_write: Callable[[bytes], Any] = _raw.write
_writes_left = WRITES_BEFORE_BUFFERING


def install() -> None:
    _signal.signal(FLUSH_SIGNAL, _flush_and_die)
    if isinstance(_raw, io.FileIO):  # or the sandbox has asked for Python's own buffer
        vars(_raw).update(write=_count)


def _flush() -> None:
    """A program may have put something else in sys.stdout."""
    if not _raw.closed:
        _raw.flush()


def is_contained(code: bytes) -> bool:
    """Errs towards False: it reads comments and strings as if they were code."""
    for package, names in re.findall(IMPORTS, code):
        for name in package.split() or names.split(b","):
            if name.strip().partition(b" ")[0].partition(b".")[0] not in CONTAINED_MODULES:
                return False
    return not re.search(WAYS_ROUND, re.sub(HARMLESS, b"", code))


def _program_is_contained() -> bool:
    """Its source is read only now, which costs the many programs that print little nothing."""
    try:
        with io.FileIO(sys.modules["__main__"].__loader__.path) as source:  # type: ignore[union-attr]
            return is_contained(source.readall())
    except (AttributeError, KeyError, OSError):
        return False


def _count(data: bytes) -> Any:
    global _write, _writes_left
    _writes_left -= bool(data)
    if data and _writes_left == 0:
        del _raw.write
        if allowed and not sys.is_finalizing() and sys.stdout is _stdout and _program_is_contained():
            # Below sys.stdout.buffer, so that text and bytes keep their order.
            buffered = io.BufferedWriter(io.FileIO(1, "w", closefd=False))
            _write = buffered.write
            vars(_raw).update(write=_write, flush=buffered.flush)
            atexit.register(_stop_buffering)
    return _write(data)


def _stop_buffering() -> None:
    """Finalizers may print after Python's last flush."""
    global _write
    _flush()
    del _raw.write
    _write = _raw.write


def _flush_and_die(signal: int, frame: object) -> None:
    with suppress(Exception):  # as when the signal has come in the middle of a flush
        _flush()
    os.kill(os.getpid(), _signal.SIGKILL)
