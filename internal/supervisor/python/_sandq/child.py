"""A process forked ahead of its step, which then reads that step for itself."""
from __future__ import annotations

import _signal
import gc
import os
import sys
from typing import NoReturn

from . import collect, linux, processes, program, request
from .cell import Interpreter

# A child answers by replacing its request with this byte, a kind and a text.
REPORTED = b"!"
NOT_FOUND, NOT_PREPARED, CELL_DONE = b"N", b"P", b"C"


class Child:
    """Both processes hold one: the supervisor's has the child's pid, and the child's has zero."""

    def __init__(self) -> None:
        self.request = os.memfd_create("request")
        # A file, as with "<": programs ask for its size, and a large one cannot deadlock.
        self.stdin = os.memfd_create("stdin")
        self._bell, self.ring = os.pipe()
        self.stdout, self._stdout = os.pipe()
        self.stderr, self._stderr = os.pipe()
        os.set_blocking(self.stdout, False)
        os.set_blocking(self.stderr, False)
        # The supervisor keeps both ends of each pipe, so that only SIGCHLD wakes it at an exit.
        self._inputs = (self.request, self.stdin, self._bell, self.ring, self._stdout, self._stderr)
        linux.private.update(self._inputs, (self.stdout, self.stderr))
        self.pid = 0

    def close_inputs(self) -> None:
        linux.private.difference_update(self._inputs)
        for fd in self._inputs:
            os.close(fd)

    def has_reported(self) -> bool:
        return os.pread(self.request, 1, 0) == REPORTED

    def live(self) -> request.Request:
        """The child's whole life. Returns only to run a Python program."""
        self._leave_supervisor()
        step = self._await_step()
        if step.mode == request.PYTHON and program.adopt(step):
            os.close(self.request)
            os.close(self._bell)
            return step
        if step.mode == request.COLLECT:
            collect.send(step.argv, step.collect_limit)
            os._exit(0)
        if step.mode == request.CELL:
            interpreter = Interpreter()
            while True:
                self._report(CELL_DONE, interpreter.run(step))
                os.kill(1, linux.SIGCHLD)
                step = self._await_step()
        try:
            program.execute(step)
        except OSError as error:
            self._fail(NOT_FOUND, f"{os.fsdecode(step.argv[0])}: {error.strerror}")

    def _leave_supervisor(self) -> None:
        os.dup2(self.stdin, 0)
        os.dup2(self._stdout, 1)
        os.dup2(self._stderr, 2)
        for fd in linux.private:
            if fd != self.request and fd != self._bell:
                os.close(fd)
        os.setsid()
        linux.set_dumpable(True)  # or /proc/self would belong to root
        score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        os.write(score, b"1000")  # the kernel kills the job, not the supervisor
        os.close(score)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        _signal.signal(linux.SIGINT, _signal.default_int_handler)
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if "torch" in sys.modules:
            sys.modules["torch"].seed()
        gc.enable()

    def _await_step(self) -> request.Request:
        mark = int.from_bytes(os.read(self._bell, 8) or os._exit(0), "little")
        try:
            if mark:
                processes.mark_self(mark)
            step = request.Request(self.request)
            step.prepare()
            return step
        except (OSError, ValueError) as error:
            self._fail(NOT_PREPARED, str(error))

    def _report(self, kind: bytes, text: str) -> None:
        os.ftruncate(self.request, 0)
        os.pwrite(self.request, kind + text.encode(errors="replace"), 1)
        os.pwrite(self.request, REPORTED, 0)  # last, so that a report is never seen in part

    def _fail(self, kind: bytes, text: str) -> NoReturn:
        self._report(kind, text)
        os._exit(127)
