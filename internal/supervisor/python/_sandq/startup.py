"""Turning a new interpreter into a supervisor that is cheap to fork."""
from __future__ import annotations

import _signal
import gc
import marshal
import os
import sys

from . import folders, forking, heap, huge_pages, linux, program, rehearsal, wire
from .children import Children
from .loop import Supervisor
from .zygote import Zygote

# What most small programs import. Each module makes every fork a little dearer.
USUAL_MODULES = (
    "bisect", "collections", "copy", "functools", "heapq", "itertools", "math", "operator", "random", "re", "string",
    "typing", "warnings",
)


def start() -> Supervisor:
    gc.disable()
    linux.set_dumpable(False)
    child_signals = linux.child_signals()
    stream = _take_stream()
    with open("_sandq/config", "rb") as file:
        mounts, cpus, preload, roomy = marshal.load(file)
    os.chdir(folders.JOB_PARENT)
    if roomy:
        huge_pages.hold_the_interpreter()

    for name in [name for name in sys.modules if name.startswith("_sandq")]:
        del sys.modules[name]
    untouched = not preload and "random" not in sys.modules  # an image's site hooks may import anything
    for name in [*USUAL_MODULES, *map(os.fsdecode, preload)]:
        __import__(name)
    forking.bare = untouched and "threading" not in sys.modules
    rehearsal.rehearse()
    program.preloaded.update(name.partition(".")[0] for name in sys.modules)
    program.hide_own_frames()
    program.reopen_stdin()
    sys.path_importer_cache.pop(sys.path[0], None)
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)

    # With no handlers, PID 1 gets no signal from inside its container.
    for signal in _signal.valid_signals():
        if callable(_signal.getsignal(signal)):
            _signal.signal(signal, _signal.SIG_DFL)
    supervisor = Supervisor(stream, Children(stream, child_signals, Zygote()), mounts, cpus or os.cpu_count() or 1)
    program.note_harmless_types()
    heap.settle()
    stream.queue(wire.READY, b"")
    stream.flush()
    return supervisor


def _take_stream() -> wire.Wire:
    """Moves the worker's stream off descriptors 0 and 1, where a preloaded module might use it."""
    stream = wire.Wire(linux.keep(os.dup(0)), linux.keep(os.dup(1)))
    os.dup2(2, 1)
    empty = os.memfd_create("stdin")
    os.dup2(empty, 0)
    os.close(empty)
    return stream
