"""Frames on the stream to the worker.

Jobs' bytes pass only through memory that children do not inherit, so a job never finds an earlier one's.
"""
from __future__ import annotations

import os
import struct

from . import linux

REQUEST = struct.Struct("<BBIId32s")
RUN, STOP = 1, 2
LIVE, RETAIN, SWEEP, SCRUB, CELL, PLAIN = 1, 2, 4, 8, 16, 32

FRAME = struct.Struct("<BI")
STDOUT, STDERR, REPORT, EXIT, CLEAN, READY = range(6)

ENDING = struct.Struct("<BBiddq")
EXITED, STOPPED, RUN_LIMIT = range(3)
OUT_OF_MEMORY, NEW_INTERPRETER, INTERPRETER_ALIVE = 1, 2, 4

CHUNK = 1 << 16


class Wire:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self.incoming = incoming
        self._outgoing = outgoing
        self._buffer = linux.uninherited_memory(3 * CHUNK)
        self._scratch = [self._buffer[-CHUNK:]]
        self.unsent = 0

    def read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            data += os.read(self.incoming, size - len(data)) or os._exit(0)  # the worker has gone
        return data

    def receive_into(self, file: int, size: int) -> None:
        offset = 0
        while offset < size:
            count = os.readv(self.incoming, [self._scratch[0][:size - offset]]) or os._exit(0)
            offset += os.pwrite(file, self._scratch[0][:count], offset)

    def relay(self, kind: int, source: int) -> int:
        """Queues one read from source as a frame, and returns its size."""
        start = self.unsent + FRAME.size
        count = os.readv(source, [self._buffer[start:start + CHUNK]])
        if count:
            FRAME.pack_into(self._buffer, self.unsent, kind, count)
            self.unsent = start + count
            if self.unsent > CHUNK // 2:
                self.flush()
        return count

    def discard(self, source: int) -> int:
        return os.readv(source, self._scratch)

    def queue(self, kind: int, payload: bytes) -> None:
        frame = FRAME.pack(kind, len(payload)) + payload
        self._buffer[self.unsent:self.unsent + len(frame)] = frame
        self.unsent += len(frame)

    def flush(self) -> None:
        sent = 0
        while sent < self.unsent:
            sent += os.write(self._outgoing, self._buffer[sent:self.unsent])
        self.unsent = 0
