"""The usual names of IPython.display, which a cell gets from here whether or not IPython is installed.

Only a cell's own imports are redirected. A module named IPython would mislead the libraries that look for one.
"""
from __future__ import annotations

import ast
import os
from typing import Any, Callable

__all__ = ["HTML", "Image", "JSON", "Latex", "Markdown", "Math", "SVG", "clear_output", "display"]

# The interpreter sets it.
show: Callable[[object], None] = print


def display(*values: Any, raw: bool = False, **options: object) -> None:
    for value in values:
        show(_Bundle(value) if raw else value)


def clear_output(wait: bool = False) -> None:
    """What has been sent cannot be taken back."""


class _Bundle:
    """Forms that the cell has made itself, by media type."""

    def __init__(self, forms: dict[str, Any]) -> None:
        self._forms = forms

    def __repr__(self) -> str:
        return str(self._forms.get("text/plain", ""))

    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        return self._forms


class _Content:
    kind = ""

    def __init__(self, data: Any = None, url: str | None = None, filename: Any = None, **options: object) -> None:
        if filename is None and isinstance(data, (str, os.PathLike)) and os.path.isfile(data):
            filename = data
        if filename is not None:
            with open(filename, "rb") as file:
                data = file.read() if isinstance(self, Image) else file.read().decode()
        if data is None:
            raise ValueError(f"{type(self).__name__} needs data or a filename; a url is not fetched")
        self.data = data

    def __repr__(self) -> str:
        return str(self.data)

    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        return {self.kind: self.data}


class HTML(_Content):
    kind = "text/html"


class Markdown(_Content):
    kind = "text/markdown"


class Latex(_Content):
    kind = "text/latex"


class Math(_Content):
    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        return {"text/latex": f"$\\displaystyle {self.data.strip('$')}$"}


class SVG(_Content):
    kind = "image/svg+xml"


class JSON(_Content):
    kind = "application/json"


class Image(_Content):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if not isinstance(self.data, bytes):
            raise FileNotFoundError(f"no such image: {str(self.data)[:200]!r}")
        if not self.data.startswith((b"\x89PNG", b"\xff\xd8")):
            raise ValueError("only PNG and JPEG images can be shown")
        self.kind = "image/png" if self.data.startswith(b"\x89PNG") else "image/jpeg"

    def __repr__(self) -> str:
        return f"<{self.kind} of {len(self.data)} bytes>"


def redirect_imports(tree: ast.AST) -> None:
    """Leaves to the real IPython a statement that wants a name which is not here."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module in ("IPython.display", "IPython.core.display"):
            if all(alias.name in (*__all__, "*") for alias in node.names):
                node.module = __name__
