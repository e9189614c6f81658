"""A session's operations, for both clients."""
from __future__ import annotations

import os
import uuid
from pathlib import Path
from typing import Any, Mapping, Union

from ._api import API, Operation, Request, given, segment
from ._errors import APIError
from ._results import Result

Content = Union[bytes, str, "os.PathLike[str]"]

LARGEST_FILE = 50 << 20
PYTHON = {"python", "python3", "python 3", "py", "py3"}


class SessionAPI:
    def __init__(self, api: API, name: str | None, agent: str, user: str, sandbox: str,
                 defaults: Mapping[str, Any]) -> None:
        self.name = str(uuid.uuid4()) if name is None else name
        if not (self.name and agent and user):
            raise ValueError("a session's name, agent and user must not be empty")
        self._api, self._defaults = api, given(defaults)
        self._place = {
            "scope": "session", "sandbox": sandbox, "identity": {"agent": agent, "user": user, "session": self.name},
        }
        self._path = "/v1/sessions/" + "/".join(map(segment, (agent, user, self.name)))
        self._params = {"sandbox": sandbox}

    def run(self, fields: Mapping[str, Any]) -> Operation[Result]:
        job = {**self._defaults, **given(fields), **self._place}
        if "code" in job and not job.keys() & {"tests", "args"} and job.get("language", "python").lower() in PYTHON:
            job.setdefault("stateful", True)
        return self._api.run(job)

    def upload(self, path: str, content: Content) -> Operation[None]:
        if isinstance(content, os.PathLike):
            with Path(content).open("rb") as file:
                content = file.read(LARGEST_FILE + 1)
        data = content.encode() if isinstance(content, str) else bytes(content)
        if len(data) > LARGEST_FILE:  # the server would hang up in mid-upload, with its reason unread
            raise APIError(f"{path!r} is larger than the limit of 50MiB", 413)
        must_exist = bool(self._defaults.get("require_state"))
        # A container is fixed by its first job, which an upload must then not be.
        if shape := {name: self._defaults[name] for name in ("budget", "image") if name in self._defaults}:
            yield from self._api.run({**self._place, **shape, "command": ["true"], "require_state": must_exist})
        params = {**self._params, "path": path, "require_state": str(must_exist).lower()}
        yield from self._api.call(Request("PUT", f"{self._path}/files", params, data, "application/octet-stream"))

    def download(self, path: str) -> Operation[bytes]:
        response = yield from self._api.call(Request("GET", f"{self._path}/files", {**self._params, "path": path}))
        return response.content

    def close(self) -> Operation[None]:
        yield from self._api.call(Request("DELETE", self._path, self._params))
