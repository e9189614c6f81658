"""Finding and ending a step's processes.

In a session, a step's processes must be told from earlier steps' daemons. Each step lowers the hard
RLIMIT_LOCKS, which the kernel ignores, below all earlier ones: it survives fork, setsid and exec, and
cannot be raised again.
"""
from __future__ import annotations

import os
import resource
from typing import Iterator, Tuple

from . import linux

# A wait status, CPU seconds and peak KiB.
Ending = Tuple[int, float, int]

RLIMIT_LOCKS = 10
FIRST_MARK = 1 << 60
ANY_CHILD = 0x40000000  # __WALL


def mark_self(mark: int) -> None:
    resource.setrlimit(RLIMIT_LOCKS, (mark, mark))


def others(mark: int | None) -> list[int]:
    """Every process but the supervisor or, given a mark, those that bear it."""
    pids = [int(name) for name in os.listdir(linux.proc) if name.isdigit() and name != "1"]
    return pids if mark is None else [pid for pid in pids if _bears(pid, mark)]


def eldest() -> int:
    """The first to have started of the processes but the supervisor, or zero."""
    def start(pid: int) -> tuple[float, int]:
        fields = linux.read_file(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
        return float(fields[19] if fields else "inf"), pid

    return min(others(None), key=start, default=0)


def _bears(pid: int, mark: int) -> bool:
    try:
        return 0 <= resource.prlimit(pid, RLIMIT_LOCKS)[1] <= mark
    except OSError:
        return False


def send(pid: int, signal: int) -> None:
    """Zero is nobody, rather than this process's group."""
    try:
        if pid:
            os.kill(pid, signal)
    except ProcessLookupError:
        pass


def kill_marked(mark: int, spare: int = 0) -> None:
    """A killed process can fork no more, so a pass that finds nobody new is the last."""
    killed = {spare}
    while found := set(others(mark)) - killed:
        for pid in found:
            send(pid, linux.SIGKILL)
        killed |= found


def kill_all(uncounted: int) -> float:
    """Kills and reaps everything but PID 1, and returns the CPU time of what it reaped."""
    send(-1, linux.SIGKILL)
    return sum(usage.ru_utime + usage.ru_stime for pid, _, usage in _wait(0) if pid != uncounted)


def changes() -> Iterator[tuple[int, int, resource.struct_rusage]]:
    """Reaps the children that have ended, and reports those that have stopped too."""
    return _wait(os.WNOHANG | os.WUNTRACED)


def _wait(options: int) -> Iterator[tuple[int, int, resource.struct_rusage]]:
    try:
        while (change := os.wait4(-1, options | ANY_CHILD))[0]:
            yield change
    except ChildProcessError:
        return
