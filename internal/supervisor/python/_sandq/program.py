"""Running a step's program: by exec, or in this forked interpreter just as "python3 main.py" would."""
from __future__ import annotations

import _signal
import io
import os
import site
import sys
from _thread import _count as running_threads
from atexit import _run_exitfuncs
from gc import get_objects
from time import process_time
from types import FunctionType, ModuleType
from typing import NoReturn

from . import linux, request

# Variables that Python, libc or a maths library reads only as it starts.
READ_AT_START = (
    b"PYTHON", b"PATH", b"HOME", b"LANG", b"LC_", b"TZ", b"LD_", b"MALLOC_", b"GLIBC_", b"OPENSSL_",
    b"OMP_", b"OPENBLAS_", b"MKL_", b"NUMEXPR_", b"NPY_", b"MPL", b"CUDA_",
)
USER_SITE = site.getusersitepackages()
SEARCH_PATH = [os.fsencode(folder or ".") + b"/" for folder in os.get_exec_path()]
# main.py's and run's, which a real interpreter would not have.
OWN_FRAMES = 2
# Beside a program this long, a real shutdown costs little.
LONG_RUN = 0.05

# Modules that a real interpreter would look for in the job's folder first; startup fills it.
preloaded: set[str] = set()
# Built-in types known to have no finalizer; asking a type costs a child several pages.
_harmless: set[type] = set()
# The one function that cannot be rehearsed, so the loader would bind it anew in each child.
_exit = linux.cheap_libc._exit


def note_harmless_types() -> None:
    kinds = {*map(type, get_objects()), ModuleType, type(iter([]))}
    _harmless.update(kind for kind in kinds if kind.__module__ == "builtins" and not hasattr(kind, "__del__"))


def hide_own_frames() -> None:
    get_limit, set_limit = sys.getrecursionlimit, sys.setrecursionlimit

    def getrecursionlimit() -> int:
        return get_limit() - OWN_FRAMES

    def setrecursionlimit(limit: int, /) -> None:
        set_limit(limit + OWN_FRAMES if isinstance(limit, int) and 0 < limit < 2**31 - OWN_FRAMES else limit)

    setrecursionlimit(get_limit())
    vars(sys).update(getrecursionlimit=getrecursionlimit, setrecursionlimit=setrecursionlimit)


def reopen_stdin() -> None:
    """sys.stdin remembers what kind of file it was opened on, and what it has read ahead."""
    raw = io.FileIO(0, closefd=False)
    raw.name = "<stdin>"
    old = sys.__stdin__
    stdin = io.TextIOWrapper(io.BufferedReader(raw), old.encoding, old.errors, "\n", write_through=old.write_through)
    vars(stdin).update(mode="r")
    vars(sys).update(stdin=stdin, __stdin__=stdin)


def adopt(step: request.Request) -> bool:
    """Gives this interpreter the state that a new one would have, unless only a new one will do."""
    if step.env:
        if any(name.startswith(READ_AT_START) for name in step.env):
            return False
        os.environb.update(step.env)
    if step.cluttered and (os.access(USER_SITE, os.F_OK) or _shadows_a_preloaded_module()):
        return False
    if step.argv[1] == step.source_path:  # saved out of the folder's way
        path = os.fsdecode(step.source_path)
        sys.argv[0] = path
        main = vars(sys.modules["__main__"])
        main.update(__file__=path, __loader__=type(main["__loader__"])("__main__", path))
        sys.path[:1] = [path.rpartition("/")[0], os.fsdecode(step.folder)]
    return True


def _shadows_a_preloaded_module() -> bool:
    for name in os.listdir():
        if name.partition(".")[0] in preloaded:
            return True
    return False


def execute(step: request.Request) -> NoReturn:
    if step.env:
        os.environb.update(step.env)
    if step.mode == request.PYTHON and step.argv[1] == step.source_path:
        os.environb[b"PYTHONPATH"] = b":".join(filter(None, [step.folder, os.environb.get(b"PYTHONPATH")]))
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)  # Python ignores these two, and exec would keep that
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
    name = step.argv[0]
    if b"/" not in name and b"PATH" not in step.env:  # execvp's own search costs a child far more
        for folder in SEARCH_PATH:
            if os.access(folder + name, os.X_OK) and not os.access(folder + name + b"/", os.F_OK):
                os.execv(folder + name, step.argv)
    os.execvp(name, step.argv)


def run(source: bytes, step: request.Request | None) -> NoReturn:
    main = sys.modules["__main__"].__dict__
    try:
        code = compile(source, main["__file__"], "exec", 0, True)
    except Exception:  # a real interpreter words these errors in its own way
        if step:
            execute(step)
        os.execvp("python3", ["python3", "main.py"])
    # Called as a function, the module's code adds exactly one frame on every version.
    body = FunctionType(code, main)
    del main, source, step
    status: object = 0
    uncaught = None
    try:
        body()
    except SystemExit as leaving:
        status = 0 if leaving.code is None else leaving.code
    except BaseException as error:
        uncaught = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
    del body
    if uncaught is not None:
        status = _print_uncaught(uncaught)
    if isinstance(status, int) and 0 <= status <= 255 and _finish_quickly():
        _exit(status)
    raise SystemExit(status)


def _print_uncaught(error: BaseException) -> int:
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
    sys.excepthook(type(error), error, error.__traceback__)
    if type(error) is KeyboardInterrupt:
        _run_exitfuncs()
        _signal.signal(linux.SIGINT, _signal.SIG_DFL)
        os.kill(os.getpid(), linux.SIGINT)
    return 1


def _finish_quickly() -> bool:
    """Does the visible part of a shutdown, unless there are threads to join or finalizers to run."""
    if running_threads() or process_time() > LONG_RUN:
        return False
    _run_exitfuncs()
    try:
        sys.stdout.flush()
        sys.stderr.flush()
        # What existed before the fork is frozen, so these are the program's own objects.
        for kind in set(map(type, get_objects())) - _harmless:
            if hasattr(kind, "__del__"):
                return False
        return True
    except Exception:
        return False
