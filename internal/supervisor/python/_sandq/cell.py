"""A session's long-lived interpreter, which runs each stateful job as a notebook runs a cell."""
from __future__ import annotations

import _signal
import _socket
import os
import site
import struct
import sys
from types import ModuleType
from typing import NoReturn

from . import figures, request, streams

LONGEST_VALUE = 1 << 20


def serve(socket_fd: int) -> NoReturn:
    """Takes each cell's three streams and request from the supervisor, and replaces the request with a report."""
    socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, socket_fd)
    os.set_inheritable(socket_fd, False)
    interpreter = Interpreter()
    while socket.send(b"!"):
        _, [(_, _, rights)], _, _ = socket.recvmsg(8, 64, _socket.MSG_CMSG_CLOEXEC)
        *standard, request_fd = [_above_standard(fd) for fd in struct.unpack("4i", rights)]
        for number, fd in enumerate(standard):
            os.dup2(fd, number)
            os.close(fd)
        step = request.Request(request_fd)
        os.lseek(request_fd, request.BEGUN, os.SEEK_SET)
        report = interpreter.run(step).encode()
        os.ftruncate(request_fd, 0)
        os.pwrite(request_fd, report, 0)
        os.close(request_fd)
    os._exit(0)


def _above_standard(fd: int) -> int:
    """If a cell has closed a standard stream, a descriptor may arrive under its number."""
    while fd <= 2:
        fd = os.dup(fd)
    return fd


class Interpreter:
    def __init__(self) -> None:
        # Loaded before the job's folder is searched, where a file may have one of their names.
        del sys.path[0]
        for name in "ast", "importlib", "json", "linecache", "resource", "traceback":
            __import__(name)
        self._user_site = site.getusersitepackages()
        self._main = sys.modules["__main__"] = ModuleType("__main__")
        self._figures = figures.Gallery()
        self._pid = os.getpid()
        self._count = 0
        self._running = False
        sys.argv[0] = ""
        sys.path.insert(0, "")

    def run(self, step: request.Request) -> str:
        """Runs one cell and returns its report, as JSON."""
        import importlib
        import json
        import resource
        self._count += 1
        started = _cpu_seconds()
        shadowed = {name: os.environb.get(name) for name in step.env}
        os.environb.update(step.env)
        os.chdir(step.folder)
        streams.reopen_stdin()
        if self._user_site not in sys.path and os.path.isdir(self._user_site):
            site.addsitedir(self._user_site)
        importlib.invalidate_caches()  # another job may have installed a package
        _signal.signal(_signal.SIGINT, self._interrupt)

        code, value = self._evaluate(step.source)

        if os.getpid() != self._pid:
            os._exit(code)  # the cell forked, and this is its child
        for name, earlier in shadowed.items():
            if earlier is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = earlier
        return json.dumps({
            "code": code, "value": value, "figures": self._figures.take(),
            "cpu_seconds": _cpu_seconds() - started,
            "max_rss_kib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        })

    def _interrupt(self, signal: int, frame: object) -> None:
        if self._running:
            self._running = False
            raise KeyboardInterrupt

    def _evaluate(self, source: bytes) -> tuple[int, str | None]:
        import ast
        import linecache
        name = f"<cell {self._count}>"
        linecache.cache[name] = (len(source), None, source.decode().splitlines(True), name)
        try:
            try:
                self._running = True
                tree = compile(source, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
                last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
                exec(compile(tree, name, "exec", dont_inherit=True), vars(self._main))
                value = last and eval(
                    compile(ast.Expression(last.value), name, "eval", dont_inherit=True), vars(self._main))
                self._figures.capture()
                sys.stdout.flush()
                return 0, None if value is None else repr(value)[:LONGEST_VALUE]
            finally:
                self._running = False
        except SystemExit as leaving:
            if leaving.code is None or isinstance(leaving.code, int):
                return (leaving.code or 0) & 0xFF, None
            print(leaving.code, file=sys.stderr)
        except BaseException as error:
            _print_traceback(error)
        return 1, None


def _print_traceback(error: BaseException) -> None:
    import traceback
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
    sys.stderr.writelines(report.format())


def _cpu_seconds() -> float:
    import resource
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
