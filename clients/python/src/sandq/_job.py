"""A job that its caller does not wait for, for both clients."""
from __future__ import annotations

import uuid
from typing import Any, Mapping

from ._api import API, Operation, Request, encode, given, segment
from ._errors import APIError
from ._events import Events
from ._results import Result, read_result


class JobAPI:
    def __init__(self, api: API, job_id: str) -> None:
        self.id = job_id
        self._api, self._path = api, f"/v1/jobs/{segment(job_id)}"

    def state(self) -> Operation[str]:
        answer = yield from self._api.ask(Request("GET", self._path))
        return str(answer["state"])

    def poll(self, wait: bool = False) -> Operation[Result | None]:
        answer = yield from self._api.ask(Request("GET", self._path, {"wait": str(wait).lower()}))
        if answer["state"] != "done":
            return None
        if not answer.get("result"):
            raise APIError("the job has run, but its result is no longer kept", 410)
        return read_result(answer["result"])

    def wait(self) -> Operation[Result]:
        while (result := (yield from self.poll(wait=True))) is None:
            pass
        return result

    def cancel(self) -> Operation[None]:
        yield from self._api.call(Request("POST", f"{self._path}/cancel"))

    def events(self) -> Events:
        return Events(self._api, Request("GET", f"{self._path}/events"))


def submit(api: API, fields: Mapping[str, Any], live: bool) -> Operation[JobAPI]:
    job = given(fields)
    if job.get("id", "") == "":
        job["id"] = str(uuid.uuid4())
    answer = yield from api.ask(Request("POST", "/v1/jobs", {"live": str(live).lower()}, encode(job)))
    return JobAPI(api, answer["id"])
