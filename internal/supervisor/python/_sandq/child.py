"""A process forked ahead of its step, which then reads that step for itself."""
from __future__ import annotations

import _socket
from os import _exit, chdir, close, kill, pread, read, set_inheritable, setsid
from typing import Callable, NoReturn, Optional, Tuple

from . import collect, linux, program, request
from .cell import Interpreter
from .folders import JOB
from .request import FILE

# Python source, and the request that it came in unless the step is plain.
Program = Tuple[bytes, Optional[request.Request]]

# The descriptor after the request's. Only an interpreter has it, and it rings for each later cell.
BELL = 4
# The message for a step whose request is just its main.py, already in place; any other is the step's mark.
PLAIN = b"P"
LARGEST_PLAIN = 64 << 10

reseeders: list[Callable[[], object]] = []
_prctl, _receive, _close = linux.cheap_libc.prctl, _socket.socket.recvmsg, _socket.socket.close


def live(socket: _socket.socket) -> Program:
    """Returns only to run a Python program."""
    setsid()
    _prctl(4, 1)  # dumpable again, or /proc/self would belong to root
    for reseed in reseeders:
        reseed()
    message = _receive(socket, 8, 64)[0]
    _close(socket)
    if message == PLAIN:
        source = pread(FILE, LARGEST_PLAIN, 0)
        close(FILE)
        chdir(JOB)
        return source, None

    step = _prepare(message)
    if step.mode == request.PYTHON and program.adopt(step):
        close(FILE)
        return step.source, step
    if step.mode == request.COLLECT:
        collect.send(step.argv, step.collect_limit)
        _exit(0)
    if step.mode == request.CELL:
        _run_cells(step)
    try:
        program.execute(step)
    except OSError as error:
        request.report_not_found(step, error)
        _exit(request.NOT_RUN)


def _run_cells(step: request.Request) -> NoReturn:
    set_inheritable(BELL, False)
    interpreter = Interpreter()
    while True:
        request.report(request.CELL_DONE, interpreter.run(step))
        kill(1, linux.SIGCHLD)
        step = _prepare(read(BELL, 8) or _exit(0))


def _prepare(message: bytes) -> request.Request:
    return request.receive(int.from_bytes(message, "little")) or _exit(request.NOT_RUN)
