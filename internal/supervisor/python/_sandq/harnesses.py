"""Modules of sandq's own that many steps run. The zygote loads each once, so that a child only calls its main()."""
from __future__ import annotations

import marshal
import os
import sys
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any, Callable

from . import imports, program

MAX_SIZE = 128 << 10

# By the supervisor's name for it: its main, and the modules that loading it added.
_loaded: dict[bytes, tuple[Callable[[], object], dict[str, ModuleType]]] = {}


def load(name: bytes, source: bytes, blank_globals: dict[str, Any]) -> None:
    """Leaves sys.modules as it was. If it fails, each step runs the source, and shows the error.

    The harness finds a job's sys.path in __search_path__.
    """
    before, search_path = set(sys.modules), sys.path
    sys.path = imports.library_folders()  # the job's files are already in its folder
    variables = dict(blank_globals, __name__="harness", __search_path__=search_path)
    added: dict[str, ModuleType] = {}
    with suppress(Exception):
        exec(_compile_elsewhere(source, blank_globals["__file__"]), variables)
        _loaded[name] = variables["main"], added
    sys.path = search_path
    for module in set(sys.modules) - before:
        added[module] = sys.modules.pop(module)
        program.preloaded.add(module.partition(".")[0])


def _compile_elsewhere(source: bytes, file: str) -> CodeType:
    """The compiler would leave megabytes for each fork to map, and the code scattered among them."""
    results, output = os.pipe()
    with open(results, "rb") as incoming, open(output, "wb") as outgoing:
        pid = os.fork()
        if pid == 0:
            try:
                marshal.dump(compile(source, file, "exec", dont_inherit=True), outgoing)
                outgoing.flush()
            finally:
                os._exit(0)
        outgoing.close()
        data = incoming.read()
    os.waitpid(pid, 0)
    code: CodeType = marshal.loads(data)
    return code


def enter(name: bytes) -> Callable[[], object]:
    """Gives a child the harness's modules, and returns its main. It raises KeyError for one that failed to load."""
    main, modules = _loaded[name]
    sys.modules.update(modules)
    return main
