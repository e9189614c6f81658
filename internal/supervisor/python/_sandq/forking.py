"""The zygote's usual work: forking one child ahead of each step."""
from __future__ import annotations

import _socket
import gc
import os
import sys
from types import ModuleType
from typing import Any, Callable

from . import child, linux, news, spawning

FORK, SPAWN_INSTEAD = b"F", b"S"

# Whether the interpreter has only the supervisor's own choice of modules; startup sets it.
bare = False
# What a child would otherwise spend page faults on freeing.
_kept: list[object] = []


def serve(socket: _socket.socket, blank_globals: dict[str, Any]) -> None:
    """Returns only in a child."""
    # Bound beforehand, since even looking a name up can write to a page.
    channel, read, fork = socket.fileno(), os.read, _choose_fork()
    follow = news.Reporter(channel).follow
    _kept.append(follow)
    gc.freeze()
    gc.enable()
    # Made after the freeze and left unnamed, so that a shutdown finalizes what a program leaves in it.
    sys.modules["__main__"] = ModuleType("__main__")
    vars(sys.modules["__main__"]).update(blank_globals)
    try:
        # Any other message is a step that the last child died without reading.
        while order := read(channel, 8):
            if order == FORK:
                if (pid := fork()) == 0:
                    return
                follow(pid)
            elif order == SPAWN_INSTEAD:
                spawning.serve(socket)
    except BaseException:
        pass
    os._exit(1)


def _choose_fork() -> Callable[[], int]:
    """A bare interpreter has no other thread, and no fork hook but random's.

    So libc's fork will do, and spares the child the pages that os.fork's repairs touch.
    """
    if not bare:
        child.reseeders += [sys.modules[name].seed for name in ("numpy.random", "torch") if name in sys.modules]
        return os.fork
    sys.modules["random"].__class__ = _SeededOnFirstUse
    return linux.cheap_libc.fork


class _SeededOnFirstUse(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        setattr(self, "__class__", ModuleType)
        self.seed()
        return getattr(self, name)
