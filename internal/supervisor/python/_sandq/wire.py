"""Frames on the stream to the worker.

Jobs' bytes pass only through memory that children do not inherit, so a job never finds an earlier one's.
"""
from __future__ import annotations

import os
import struct
import time

from . import linux

REQUEST = struct.Struct("<BBIId32s")
RUN, STOP, SERIES = 1, 2, 3
LIVE, RETAIN, SWEEP, SCRUB, CELL, PLAIN, SPAWN = 1, 2, 4, 8, 16, 32, 64

FRAME = struct.Struct("<BI")
STDOUT, STDERR, REPORT, EXIT, CLEAN, READY, SERIES_END = range(7)

ENDING = struct.Struct("<BBiddq")
EXITED, STOPPED, RUN_LIMIT = range(3)
OUT_OF_MEMORY, NEW_INTERPRETER, INTERPRETER_ALIVE = 1, 2, 4

CHUNK = 1 << 16
LARGEST_SERIES = 256 << 10


class Wire:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self.incoming = incoming
        self._outgoing = outgoing
        self._buffer = linux.uninherited_memory(3 * CHUNK)
        self._scratch = [self._buffer[-CHUNK:]]
        self._unsent = 0
        self.unsent_since = float("inf")
        self._series = linux.uninherited_memory(LARGEST_SERIES)
        # During a series, the requests that have not been read yet.
        self._backlog: memoryview | None = None

    def read_header(self) -> tuple[int, int, int, int, float, bytes]:
        data = b""
        while len(data) < REQUEST.size:
            data += self._take(REQUEST.size - len(data))
        return REQUEST.unpack(data)  # type: ignore[return-value]

    def receive_into(self, file: int, size: int) -> None:
        offset = 0
        while offset < size:
            offset += os.pwrite(file, self._take(size - offset), offset)

    def _take(self, most: int) -> memoryview:
        if self._backlog:
            taken, self._backlog = self._backlog[:most], self._backlog[most:]
            return taken
        return self._fill(self._scratch[0][:most])

    def _fill(self, room: memoryview) -> memoryview:
        return room[:os.readv(self.incoming, [room]) or os._exit(0)]  # the worker has gone

    def receive_series(self, size: int) -> None:
        """Takes several requests off the stream, so that a STOP is not stuck behind them."""
        filled = 0
        while filled < size:
            filled += len(self._fill(self._series[filled:size]))
        self._backlog = self._series[:size]

    def has_backlog(self) -> bool:
        return bool(self._backlog)

    def drop_backlog(self) -> None:
        self._backlog = self._backlog and self._backlog[:0]

    def end_step(self) -> None:
        if self._backlog:
            return
        if self._backlog is not None:
            self._backlog = None
            self.queue(SERIES_END, b"")
        self.flush()

    def relay(self, kind: int, source: int) -> int:
        """Queues one read from source as a frame, and returns its size."""
        start = self._unsent + FRAME.size
        count = os.readv(source, [self._buffer[start:start + CHUNK]])
        if count:
            FRAME.pack_into(self._buffer, self._unsent, kind, count)
            self._add(FRAME.size + count)
            if self._unsent > CHUNK // 2:
                self.flush()
        return count

    def discard(self, source: int) -> int:
        return os.readv(source, self._scratch)

    def queue(self, kind: int, payload: bytes) -> None:
        frame = FRAME.pack(kind, len(payload)) + payload
        self._buffer[self._unsent:self._unsent + len(frame)] = frame
        self._add(len(frame))

    def _add(self, size: int) -> None:
        self._unsent += size
        self.unsent_since = min(self.unsent_since, time.monotonic())

    def flush(self) -> None:
        sent = 0
        while sent < self._unsent:
            sent += os.write(self._outgoing, self._buffer[sent:self._unsent])
        self._unsent, self.unsent_since = 0, float("inf")
