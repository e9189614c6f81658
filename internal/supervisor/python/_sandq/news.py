"""What the zygote tells PID 1 of each child: its pid, and later how it ended."""
from __future__ import annotations

import ctypes
import struct

from . import linux, processes

STARTED = struct.Struct("i")
# A wait status, then a struct rusage: user time, system time, peak KiB and 13 other counts.
ENDED = struct.Struct("i18l")


def read_ending(message: bytes) -> processes.Ending:
    status, user, user_micros, system, system_micros, peak, *_ = ENDED.unpack(message)
    return status, user + system + (user_micros + system_micros) / 1e6, peak


class Reporter:
    """Calls libc on one buffer, since os.wait4 and its result would cost a forking zygote 14 more pages."""

    def __init__(self, channel: int) -> None:
        self._channel = channel
        self._buffer = ctypes.create_string_buffer(ENDED.size)
        self._pid = memoryview(self._buffer).cast("B").cast("i")
        self._usage = ctypes.byref(self._buffer, struct.calcsize("i0l"))
        self._write, self._wait = linux.cheap_libc.write, linux.cheap_libc.wait4

    def follow(self, pid: int) -> None:
        if pid < 0:
            raise ChildProcessError
        self._pid[0] = pid
        self._write(self._channel, self._buffer, 4)
        if self._wait(pid, self._buffer, 0, self._usage) != pid:
            raise ChildProcessError
        self._write(self._channel, self._buffer, len(self._buffer))

    def never_started(self, exit_code: int) -> None:
        self._write(self._channel, ENDED.pack(exit_code << 8, *[0] * 18), ENDED.size)
