"""Returning the container to how it started, and showing that it has."""
from __future__ import annotations

import os
import time

from . import folders, linux

IPC_KINDS = ("shm", "sem", "msg")
IPC_RMID = 0


class Scrubber:
    def __init__(self, mounts: list[bytes]) -> None:
        self._mounts = mounts
        self._roots = [linux.keep(os.open(mount, os.O_RDONLY)) for mount in mounts]
        paths = ["/proc/sysvipc/" + kind for kind in IPC_KINDS]
        self._tables = [fd for fd in map(linux.open_first, paths) if fd is not None]
        self._sockets = linux.open_first("/proc/self/net/sockstat")
        self._in_child()
        self._pristine = self._observe()
        self._provable = all(map(self._notices_a_file, mounts))

    def quickly(self, source_name: bytes) -> bool:
        """Removes the little that most jobs leave."""
        try:
            if source_name:
                os.unlink(folders.JOB + b"/" + source_name)
            folders.remove_usual()
        except OSError:
            return False
        return self._provable and self._observe() == self._pristine

    def thoroughly(self) -> bool:
        if not (self._provable and self._in_child()):
            return False
        for _ in range(20):  # the kernel frees closed sockets a moment later
            if self._observe() == self._pristine:
                return True
            time.sleep(0.005)
        return False

    def is_like_us(self, pid: int) -> bool:
        return _settings(pid) == self._pristine[-1]

    def _observe(self) -> tuple[object, ...]:
        """Reads all that a job could have changed. A tmpfs folder's size counts its entries without naming them."""
        return (
            [os.fstat(root).st_size for root in self._roots],
            [os.pread(table, 2048, 0) for table in self._tables],
            self._sockets and os.pread(self._sockets, 32, 0).partition(b"\n")[0],
            _settings(1),
        )

    def _notices_a_file(self, mount: bytes) -> bool:
        probe = mount + b"/probe"
        os.close(os.open(probe, os.O_CREAT | os.O_RDONLY))
        noticed = self._observe() != self._pristine
        os.unlink(probe)
        return noticed

    def _in_child(self) -> bool:
        """Wipes from a child, so that the names that a job chose stay out of the memory that the next one inherits."""
        pid = os.fork()
        if pid == 0:
            try:
                self._wipe()
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(pid, 0)[1] == 0

    def _wipe(self) -> None:
        for mount in self._mounts:
            folders.empty(mount)
        for kind in IPC_KINDS:
            if os.path.exists("/proc/sysvipc/" + kind):
                with open("/proc/sysvipc/" + kind) as table:
                    for row in table.readlines()[1:]:
                        getattr(linux.libc, kind + "ctl")(int(row.split()[1]), IPC_RMID, IPC_RMID, 0)


def _settings(pid: int) -> tuple[object, ...]:
    """What another process of the same user can change, where there is no seccomp filter to stop it."""
    return (
        linux.read_file(f"{pid}/limits", linux.proc),
        os.getpriority(os.PRIO_PROCESS, pid), os.sched_getscheduler(pid), os.sched_getaffinity(pid),
    )
