"""What the zygote tells PID 1 of each child: its pid, and later one byte to say that it has ended."""
from __future__ import annotations

import ctypes
import struct

from . import linux, processes

STARTED = struct.Struct("i")
# A wait status, then a struct rusage: user time, system time, peak KiB and 13 other counts.
ENDED = struct.Struct("i18l")

# The kernel writes a child's ending here as the zygote reaps it. PID 1 shares the page, and so
# learns the ending even if the job has the zygote killed before it can speak.
_page = linux.anonymous_memory(ENDED.size, shared=True)
_message = (ctypes.c_char * ENDED.size).from_address(_page)


def last_ending() -> processes.Ending:
    status, user, user_micros, system, system_micros, peak, *_ = ENDED.unpack(_message.raw)
    return status, user + system + (user_micros + system_micros) / 1e6, peak


class Reporter:
    """The zygote's side. It calls libc, since os.wait4 and its result would touch more pages."""

    def __init__(self, channel: int) -> None:
        linux.withhold_from_children(_page, ENDED.size)
        self._channel = channel
        self._pid = memoryview(_message).cast("B").cast("i")
        self._usage = ctypes.byref(_message, struct.calcsize("i0l"))
        self._write, self._wait = linux.cheap_libc.write, linux.cheap_libc.wait4

    def follow(self, pid: int) -> None:
        if pid < 0:
            raise ChildProcessError
        self._pid[0] = pid
        self._write(self._channel, _message, 4)
        if self._wait(pid, _message, 0, self._usage) != pid:
            raise ChildProcessError
        self._write(self._channel, _message, 1)

    def ready(self) -> None:
        self._write(self._channel, STARTED.pack(0), STARTED.size)

    def never_started(self, exit_code: int) -> None:
        ENDED.pack_into(_message, 0, exit_code << 8, *[0] * 18)
        self._write(self._channel, _message, 1)
