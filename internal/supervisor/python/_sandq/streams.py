"""Python's standard streams, which remember what kind of file they were opened on and what they have read ahead."""
from __future__ import annotations

import io
import sys


def reopen_stdin() -> None:
    raw = io.FileIO(0, closefd=False)
    raw.name = "<stdin>"
    old = sys.__stdin__
    stdin = io.TextIOWrapper(io.BufferedReader(raw), old.encoding, old.errors, "\n", write_through=old.write_through)
    vars(stdin).update(mode="r")
    vars(sys).update(stdin=stdin, __stdin__=stdin)
