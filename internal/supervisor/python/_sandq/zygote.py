"""The process that forks each step's child.

After a fork, the parent faults on every page that it writes, and on a virtual machine such faults are
most of a small job's cost. So PID 1, which does much, leaves forking to a process that does nothing else.
A job can kill or stop that process, and PID 1 then makes another; it cannot read or change it.
"""
from __future__ import annotations

import _signal
import _socket
import gc
import os
import struct
import sys

from . import child, linux, processes, seccomp

# A child's pid once it is forked; then its wait status, CPU seconds and peak KiB once it has ended.
FORKED = struct.Struct("i")
ENDED = struct.Struct("idq")


class Zygote:
    """PID 1's handle on the zygote, whose child reads its step from the same socket."""

    def __init__(self) -> None:
        self._ours, self._theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self.news = linux.keep(self._ours.fileno())
        self.pid = 0
        self.child_pid = 0
        self.forking = False

    def ask_for_child(self) -> child.Program | None:
        """Returns a program only in a child that is to run it."""
        self._drain(self._theirs)  # a step that the last child died without reading
        if self.pid == 0:
            self._drain(self._ours)
            try:
                self.pid = os.fork()
            except OSError:  # a session's daemons hold every pid
                return None
            if self.pid == 0:
                return self._live()
        self._ours.send(b"!")
        self.forking = True
        return None

    def hand_over(self, message: bytes, fds: tuple[int, ...]) -> None:
        rights = struct.pack(f"{len(fds)}i", *fds)
        self._ours.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])

    def hear(self) -> tuple[int, float, int] | None:
        """Reads the zygote's news, and returns how its child ended, if it has."""
        while linux.has_input(self.news):
            message = self._ours.recv(ENDED.size)
            if len(message) == ENDED.size:
                self.child_pid = 0
                return ENDED.unpack(message)  # type: ignore[return-value]
            (self.child_pid,), self.forking = FORKED.unpack(message), False
        return None

    def kill(self) -> None:
        """Its child, if it has one, becomes PID 1's."""
        if self.pid:
            processes.send(self.pid, linux.SIGKILL)

    def forget(self) -> None:
        self.pid, self.child_pid, self.forking = 0, 0, False

    @staticmethod
    def _drain(end: _socket.socket) -> None:
        while linux.has_input(end.fileno()):
            end.recv(1)

    def _live(self) -> child.Program:
        # Bound beforehand, since even looking a name up can write to a page.
        socket, channel, live = self._theirs, self._theirs.fileno(), child.live
        read, write, fork, wait, forked, ended = os.read, os.write, os.fork, os.wait4, FORKED.pack, ENDED.pack
        try:
            self._settle_in()
            while read(channel, 1) and (pid := fork()):
                write(channel, forked(pid))
                _, status, usage = wait(pid, 0)
                write(channel, ended(status, usage[0] + usage[1], usage[2]))
        except BaseException:
            os._exit(1)
        return live(socket)

    def _settle_in(self) -> None:
        """Does once all that a child can inherit."""
        self._ours.detach()
        for fd in (0, 1, 2, *linux.private):  # a child's own descriptors then arrive as 0, 1 and 2
            os.close(fd)
        seccomp.protect(os.getpid())
        linux.set_dumpable(True)
        with open("/proc/self/oom_score_adj", "wb") as score:
            score.write(b"1000")  # the kernel kills the job, not PID 1
        linux.set_dumpable(False)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        _signal.signal(linux.SIGINT, _signal.default_int_handler)
        for name in "numpy.random", "torch":
            if name in sys.modules:
                child.reseeders.append(sys.modules[name].seed)
        gc.freeze()
        gc.enable()
