"""Reading server-sent events across broken connections, with no I/O."""
from __future__ import annotations

import json
from dataclasses import replace
from typing import Iterator

import httpx

from ._api import API, Operation, Request
from ._errors import OutputLostError
from ._records import Chunk, read_chunk

# Seconds to wait before reconnecting a broken stream.
REOPEN_PAUSE = 0.2
LAST_EVENTS = (b"result", b"exit")


class Events:
    """The output of a job or a process. Call `open`, give its body to `take`, and repeat until `ended`."""

    def __init__(self, api: API, request: Request, allow_gaps: bool = False) -> None:
        self.ended = False
        self._api, self._request, self._allow_gaps = api, replace(request, stream=True), allow_gaps
        self._unread = bytearray()

    def open(self) -> Operation[httpx.Response]:
        self._unread.clear()
        request, self._request = self._request, replace(self._request, pause=REOPEN_PAUSE)
        return self._api.call(request)

    def take(self, data: bytes) -> Iterator[Chunk]:
        searched = max(len(self._unread) - 1, 0)
        self._unread += data
        while (end := self._unread.find(b"\n\n", searched)) >= 0:
            fields = dict(line.partition(b": ")[::2] for line in bytes(self._unread[:end]).split(b"\n"))
            del self._unread[:end + 2]
            searched, event = 0, fields.get(b"event")
            if b"id" in fields:
                self._request = replace(self._request, headers={"Last-Event-ID": fields[b"id"].decode()})
            if event in LAST_EVENTS:
                self.ended = True
            elif event in (b"stdout", b"stderr", b"restart"):
                yield read_chunk(event.decode(), json.loads(fields[b"data"]))
            elif event == b"skipped" and not self._allow_gaps:
                lost = json.loads(fields[b"data"])["bytes"]
                raise OutputLostError(f"{lost} bytes of the output are no longer kept; allow_gaps=True reads the rest")
