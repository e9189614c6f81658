"""A cell's standard streams, which must work whatever the last cell did to them."""
from __future__ import annotations

import io
import os
import sys
from contextlib import suppress
from typing import Any


class Stdio:
    def __init__(self) -> None:
        # The same objects serve for as long as they work, since logging handlers and the like keep them.
        self._outputs: dict[str, Any] = {"stdout": sys.stdout, "stderr": sys.stderr}
        self._encoding, self._errors = sys.stdout.encoding, sys.stdout.errors

    def attach(self, descriptors: list[int]) -> None:
        """Makes the three descriptors the standard streams, in Python and below it."""
        self.flush()
        # What a cell left here may close a descriptor or a buffer as it is freed, so that comes first.
        vars(sys).update(self._outputs, stdin=None, __stdin__=None)
        for number, fd in enumerate(descriptors):
            os.dup2(fd, number)
        for number, name in (1, "stdout"), (2, "stderr"):
            if not _works(self._outputs[name]):
                self._outputs[name] = self._open(number, name, "w")
        for name, stream in {**self._outputs, "stdin": self._open(0, "stdin", "r")}.items():
            vars(sys).update({name: stream, f"__{name}__": stream})

    def flush(self) -> None:
        for stream in vars(sys).get("stdout"), vars(sys).get("stderr"), *self._outputs.values():
            with suppress(Exception):
                stream.flush()

    def _open(self, number: int, name: str, mode: str) -> io.TextIOWrapper:
        raw: Any = io.FileIO(number, mode, closefd=False)
        raw.name = f"<{name}>"
        errors = "backslashreplace" if name == "stderr" else self._errors
        binary = io.BufferedReader(raw) if mode == "r" else raw
        stream = io.TextIOWrapper(binary, self._encoding, errors, "\n", write_through=True)
        vars(stream).update(mode=mode)
        return stream


def _works(stream: io.TextIOWrapper) -> bool:
    try:
        return not stream.closed
    except ValueError:  # detached
        return False


def sparing_open(file: Any, mode: str = "r", buffering: int = -1, encoding: str | None = None,
                 errors: str | None = None, newline: str | None = None, closefd: bool = True,
                 opener: Any = None) -> Any:
    """As open, but never closes a standard stream: its number would go to a file that the next cell then loses."""
    standard = type(file) is int and 0 <= file <= 2
    return io.open(file, mode, buffering, encoding, errors, newline, closefd and not standard, opener)
