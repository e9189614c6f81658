"""The process that starts each step's child.

After a fork, the parent faults on every page that it writes, and on a virtual machine such faults are
most of a small job's cost. So PID 1, which does much, leaves forking to a process that does nothing else.
A job can kill or stop that process, and PID 1 then makes another; it cannot read or change it.
"""
from __future__ import annotations

import _signal
import _socket
import contextlib
import os
import struct

from . import forking, linux, news, processes, seccomp


class Zygote:
    """PID 1's handle on the zygote, whose child reads its step from the same socket."""

    def __init__(self) -> None:
        self._ours, self._theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self.news = linux.keep(self._ours.fileno())
        self.pid = 0
        self.child_pid = 0
        # True until the pid of a child that was asked for is known.
        self.starting = False
        # True once it reads steps itself, after which it must never fork.
        self.spawns = False

    def ask_for_child(self) -> _socket.socket | None:
        """Returns its end of the socket only in a new zygote."""
        if self.pid == 0:
            self._drain(self._theirs)
            self._drain(self._ours)
            try:
                self.pid = os.fork()
            except OSError:  # a session's daemons hold every pid
                return None
            if self.pid == 0:
                self._settle_in()
                return self._theirs
        self._ours.send(forking.FORK)
        self.starting = True
        return None

    def turn_to_spawning(self) -> None:
        self._ours.send(forking.SPAWN_INSTEAD)
        self.spawns = self.starting = True  # it says when it is ready, so that no step is charged for that

    def hand_over(self, message: bytes, fds: tuple[int, ...]) -> None:
        rights = struct.pack(f"{len(fds)}i", *fds)
        self._ours.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
        self.starting = self.spawns

    def hear(self) -> tuple[int, processes.Ending | None]:
        """Reads the zygote's news, and returns its child's pid and how that ended, if it has."""
        while linux.has_input(self.news):
            message = self._ours.recv(news.STARTED.size)
            self.starting = False
            if len(message) < news.STARTED.size:
                pid, self.child_pid = self.child_pid, 0
                return pid, news.last_ending()
            self.child_pid, = news.STARTED.unpack(message)
        return self.child_pid, None

    def kill(self) -> None:
        """Its child, if it has one, becomes PID 1's."""
        processes.send(self.pid, linux.SIGKILL)

    def forget(self) -> None:
        self.pid, self.child_pid, self.starting, self.spawns = 0, 0, False, False

    @staticmethod
    def _drain(end: _socket.socket) -> None:
        """Drops what was meant for, or came from, the last zygote."""
        with contextlib.suppress(BlockingIOError):
            while end.recv(1, _socket.MSG_DONTWAIT):
                pass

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
