"""A process forked ahead of its step, which then reads that step for itself."""
from __future__ import annotations

import _socket
from os import _exit, chdir, close, fsdecode, ftruncate, kill, pread, pwrite, read, set_inheritable, setsid
from typing import Callable, NoReturn, Optional, Tuple

from . import collect, linux, processes, program, request
from .cell import Interpreter
from .folders import JOB

# Python source, and the request that it came in unless the step is plain.
Program = Tuple[bytes, Optional[request.Request]]

# Descriptors that follow stdin, stdout and stderr. Only an interpreter has a bell, which rings for each later cell.
REQUEST, BELL = 3, 4
# The message for a step whose request is just its main.py, already in place; any other is the step's mark.
PLAIN = b"P"
LARGEST_PLAIN = 64 << 10

# A child answers by replacing its request with this byte, a kind and a text.
REPORTED = b"!"
NOT_FOUND, NOT_PREPARED, CELL_DONE = b"N", b"P", b"C"

reseeders: list[Callable[[], object]] = []
_prctl, _receive, _close = linux.libc.prctl, _socket.socket.recvmsg, _socket.socket.close


def live(socket: _socket.socket) -> Program:
    """Returns only to run a Python program."""
    setsid()
    _prctl(4, 1, 0, 0, 0)  # dumpable again, or /proc/self would belong to root
    for reseed in reseeders:
        reseed()
    message = _receive(socket, 8, 64)[0]
    _close(socket)
    if message == PLAIN:
        source = pread(REQUEST, LARGEST_PLAIN, 0)
        close(REQUEST)
        chdir(JOB)
        return source, None

    set_inheritable(REQUEST, False)
    step = _prepare(message)
    if step.mode == request.PYTHON and program.adopt(step):
        close(REQUEST)
        return step.source, step
    if step.mode == request.COLLECT:
        collect.send(step.argv, step.collect_limit)
        _exit(0)
    if step.mode == request.CELL:
        _run_cells(step)
    try:
        program.execute(step)
    except OSError as error:
        _fail(NOT_FOUND, f"{fsdecode(step.argv[0])}: {error.strerror}")


def _run_cells(step: request.Request) -> NoReturn:
    set_inheritable(BELL, False)
    interpreter = Interpreter()
    while True:
        _report(CELL_DONE, interpreter.run(step))
        kill(1, linux.SIGCHLD)
        step = _prepare(read(BELL, 8) or _exit(0))


def _prepare(message: bytes) -> request.Request:
    try:
        if mark := int.from_bytes(message, "little"):
            processes.mark_self(mark)
        step = request.Request(REQUEST)
        step.prepare()
        return step
    except (OSError, ValueError) as error:
        _fail(NOT_PREPARED, str(error))


def _report(kind: bytes, text: str) -> None:
    ftruncate(REQUEST, 0)
    pwrite(REQUEST, kind + text.encode(errors="replace"), 1)
    pwrite(REQUEST, REPORTED, 0)  # last, so that a report is never seen in part


def _fail(kind: bytes, text: str) -> NoReturn:
    _report(kind, text)
    _exit(127)
