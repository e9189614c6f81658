"""Running a cell's source: its magics, its top-level await, and its last expression."""
from __future__ import annotations

import ast
import os
import re
import traceback
from contextlib import suppress
from types import CodeType
from typing import Any

from . import display, syntax
from .imports import LIBRARY, LibraryFirst

CO_COROUTINE = 0x80
OWN_FOLDER = os.path.dirname(__file__)
_ENDS_QUIETLY = re.compile(rb"[\s)]*;")


class Evaluator:
    def __init__(self, variables: dict[str, Any]) -> None:
        # What tracebacks call the running cell.
        self.name = ""
        self._variables = variables
        # One loop for all cells, since a client or a task that one of them made is tied to it.
        self._loop: Any = None

    def evaluate(self, source: str, local: dict[str, Any]) -> Any:
        """Returns the value of the last expression, unless a semicolon follows it."""
        source, tree = self._parse(source)
        if "IPython" in source:
            display.redirect_imports(tree)
        last = None
        if tree.body and isinstance(final := tree.body[-1], ast.Expr):
            line = source.encode().splitlines()[(final.end_lineno or 1) - 1]
            if not _ENDS_QUIETLY.match(line, final.end_col_offset or 0):
                last = ast.Expression(final.value)
                tree.body.pop()
        parts = [self._compile(tree, "exec"), self._compile(last or "None", "eval")]
        if any(part.co_flags & CO_COROUTINE for part in parts):
            return self._await(parts, local)
        return [eval(part, self._variables, local) for part in parts][-1]

    def _parse(self, source: str) -> tuple[str, Any]:
        """Never rewrites what is Python as it stands."""
        with suppress(SyntaxError):
            return source, self._compile(source, "exec", ast.PyCF_ONLY_AST)
        source = syntax.to_python(source)
        return source, self._compile(source, "exec", ast.PyCF_ONLY_AST)

    def _compile(self, source: Any, mode: str, flags: int = 0) -> Any:
        return compile(source, self.name, mode, flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)

    def _await(self, parts: list[CodeType], local: dict[str, Any]) -> Any:
        with LibraryFirst():
            import asyncio

        async def run() -> Any:
            for part in parts:
                value = eval(part, self._variables, local)
                if part.co_flags & CO_COROUTINE:
                    value = await value
            return value

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        task = self._loop.create_task(run())
        try:
            return self._loop.run_until_complete(task)
        finally:
            if task.cancel():  # it was interrupted, and must not go on during a later cell
                with suppress(BaseException):
                    self._loop.run_until_complete(task)


def describe(error: BaseException) -> str:
    """The traceback from the cell's first frame on, without ours."""
    with LibraryFirst():
        report = traceback.TracebackException.from_exception(error)
        while report.stack and report.stack[0].filename.startswith((OWN_FOLDER, LIBRARY)):
            del report.stack[0]
        chain: list[Any] = [report]
        for link in chain:
            link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(OWN_FOLDER)]
            chain += filter(None, (link.__cause__, link.__context__))
        return "".join(report.format())
