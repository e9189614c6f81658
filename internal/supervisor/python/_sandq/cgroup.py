"""The container's own counters, on cgroup v2 or v1."""
from __future__ import annotations

import os

from . import linux


class Counters:
    def __init__(self, root: str = "/sys/fs/cgroup") -> None:
        self._memory = linux.open_first(root + "/memory.events", root + "/memory/memory.oom_control")
        self._cpu = linux.open_first(root + "/cpu.stat", root + "/cpuacct/cpuacct.usage")

    def oom_kills(self) -> int:
        if self._memory is None:
            return 0
        # The line break keeps "oom_kill_disable" and "oom_group_kill" out.
        return int(os.pread(self._memory, 256, 0).partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)

    def cpu_seconds(self) -> float | None:
        if self._cpu is None:
            return None
        words = os.pread(self._cpu, 64, 0).split()
        return int(words[1]) / 1e6 if words[0] == b"usage_usec" else int(words[0]) / 1e9
