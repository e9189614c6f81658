"""A background process in a session, for both clients."""
from __future__ import annotations

from base64 import b64encode
from typing import Any, Mapping

from ._api import API, Operation, Request, as_json, segment
from ._events import Events
from ._records import Output, ProcessInfo, read_chunk
from ._results import known

# The most input in one request.
PIECE = 256 << 10


class ProcessAPI:
    def __init__(self, api: API, session_path: str, params: Mapping[str, str], process_id: str) -> None:
        self.id = process_id
        self._api, self._params, self._path = api, params, f"{session_path}/processes/{segment(process_id)}"

    def info(self, wait: bool = False) -> Operation[ProcessInfo]:
        while True:
            answer = yield from self._api.ask(Request("GET", self._path, {**self._params, "wait": str(wait).lower()}))
            if not (wait and answer["running"]):
                return known(ProcessInfo, answer)

    def read(self, offset: int, wait_seconds: float) -> Operation[Output]:
        params = {**self._params, "offset": str(offset), "wait_seconds": f"{wait_seconds:g}"}
        page = yield from self._api.ask(Request("GET", f"{self._path}/output", params))
        chunks = [read_chunk(chunk["stream"], chunk) for chunk in page["chunks"] or ()]
        return Output(chunks, page["next"], page.get("skipped", 0), page["done"], known(ProcessInfo, page["process"]))

    def events(self, offset: int, allow_gaps: bool) -> Events:
        request = Request("GET", f"{self._path}/events", {**self._params, "offset": str(offset)})
        return Events(self._api, request, allow_gaps)

    def write(self, data: bytes | str) -> Operation[None]:
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data), PIECE):
            yield from self.tell("stdin", once=True, base64=b64encode(data[start:start + PIECE]).decode())

    def tell(self, what: str, once: bool = False, **body: Any) -> Operation[None]:
        yield from self._api.call(Request("POST", f"{self._path}/{what}", self._params, as_json(body), once=once))

    def kill(self) -> Operation[None]:
        yield from self._api.call(Request("DELETE", self._path, self._params))
