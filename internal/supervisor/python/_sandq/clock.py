"""Time charged to a step: what it would have taken on an idle machine."""
from __future__ import annotations

import os
import time

from . import linux, processes
from .cgroup import Counters

TICK = 0.05


class RunClock:
    """While any of the step's threads can run, it pays for the CPU that it got; otherwise, for the time asleep."""

    def __init__(self, limit: float, counters: Counters, cpus: float, mark: int | None) -> None:
        self._left = limit
        self._counters = counters
        self._cpus = cpus
        self._mark = mark
        self._waited: dict[str, int] = {}
        self._cpu = self._cpu_used()
        self._read_at = time.monotonic()
        self.due = self._read_at + min(limit, TICK)

    def used_up(self, now: float) -> bool:
        elapsed, cpu = now - self._read_at, self._cpu_used()
        if cpu is not None and self._cpu is not None:
            runnable, waited = self._survey()
            busy = (cpu - self._cpu) / min(self._cpus, max(1, runnable))
            elapsed = min(elapsed, busy if runnable else max(busy, elapsed - waited))
        self._left -= max(0.0, elapsed)
        self._cpu, self._read_at = cpu, now
        self.due = now + min(max(self._left, 0.001), TICK)
        return self._left <= 0

    def _cpu_used(self) -> float | None:
        total = self._counters.cpu_seconds()
        return None if total is None else total - time.process_time()

    def _survey(self) -> tuple[int, float]:
        """Counts runnable threads, and the seconds that threads waited for a CPU since the last survey."""
        runnable, waited = 0, {}
        for pid in processes.others(self._mark):
            try:
                for thread in os.listdir(f"/proc/{pid}/task"):
                    task = f"/proc/{pid}/task/{thread}/"
                    runnable += linux.read_file(task + "stat").rpartition(b") ")[2].startswith(b"R")
                    waited[thread] = int(linux.read_file(task + "schedstat").split()[1])
            except (OSError, IndexError):
                continue  # it has just ended
        growth = sum(total - self._waited.get(thread, 0) for thread, total in waited.items())
        self._waited = waited
        return runnable, growth / 1e9
