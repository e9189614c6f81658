"""A session's operations, for both clients."""
from __future__ import annotations

import copy
import os
import uuid
from typing import IO, Any, Mapping, Sequence, Union

import httpx

from ._api import API, Operation, Request, as_json, given, segment
from ._errors import APIError, NotFoundError
from ._job import JobAPI, submit
from ._process import ProcessAPI
from ._records import Entry, Network, Port, ProcessInfo, SessionInfo, Snapshot, read_session
from ._results import Result, known

Content = Union[bytes, str, "os.PathLike[str]"]
Command = Union[str, Sequence[str]]

# Upload limits: a file with a relative path and no user or mode goes as a job, and any other is streamed.
LARGEST_JOB_FILE, LARGEST_STREAM = 50 << 20, 1 << 30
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
        # A default require_state applies only once the session has started, or its first job could never run.
        self._requires_state = bool(self._defaults.pop("require_state", False))
        self._begun = self._leased = False

    def create(self, settings: Mapping[str, Any]) -> Operation[None]:
        if isinstance(settings["snapshot"], Snapshot):
            settings = {**settings, "snapshot": settings["snapshot"].id}
        yield from self._api.call(Request("PUT", self._path, self._params, as_json(settings)))
        self._requires_state = self._begun = self._leased = True

    def service(self, name: str) -> SessionAPI:
        service = copy.copy(self)
        service._params, service._begun = {**self._params, "service": name}, True
        return service

    def info(self) -> Operation[SessionInfo]:
        return read_session((yield from self._api.ask(Request("GET", self._path, self._params))))

    def extend(self, seconds: float) -> Operation[SessionInfo]:
        request = Request("POST", f"{self._path}/extend", self._params, as_json({"lifetime_seconds": seconds}))
        return read_session((yield from self._api.ask(request)))

    def pause(self, memory: bool, lifetime_seconds: float | None) -> Operation[SessionInfo]:
        body = as_json({"memory": memory, "lifetime_seconds": lifetime_seconds})
        return read_session((yield from self._api.ask(Request("POST", f"{self._path}/pause", self._params, body))))

    def resume(self, lifetime_seconds: float | None) -> Operation[SessionInfo]:
        body = as_json({"lifetime_seconds": lifetime_seconds})
        return read_session((yield from self._api.ask(Request("POST", f"{self._path}/resume", self._params, body))))

    def snapshot(self, lifetime_seconds: float | None) -> Operation[Snapshot]:
        body = as_json({"lifetime_seconds": lifetime_seconds})
        request = Request("POST", f"{self._path}/snapshots", self._params, body, once=True)
        return known(Snapshot, (yield from self._api.ask(request)))

    def network(self) -> Operation[Network]:
        return known(Network, (yield from self._api.ask(Request("GET", f"{self._path}/network", self._params))))

    def set_network(self, policy: str, allowed_hosts: Sequence[str] | None) -> Operation[Network]:
        yield from self._begin()
        body = as_json({"policy": policy, "allowed_hosts": allowed_hosts})
        return known(Network, (yield from self._api.ask(Request("PUT", f"{self._path}/network", self._params, body))))

    def ports(self) -> Operation[list[Port]]:
        answer = yield from self._api.ask(Request("GET", f"{self._path}/ports", self._params))
        return [known(Port, port) for port in answer["ports"]]

    def port(self, number: int) -> Operation[Port]:
        yield from self._begin()
        return known(Port, (yield from self._api.ask(Request("GET", f"{self._path}/ports/{number:d}", self._params))))

    def close(self) -> Operation[None]:
        yield from self._api.call(Request("DELETE", self._path, self._params))
        self._begun = self._leased

    def run(self, fields: Mapping[str, Any]) -> Operation[Result]:
        result = yield from self._api.run(self._job(fields))
        self._begun = self._begun or result.started
        return result

    def submit(self, fields: Mapping[str, Any], live: bool) -> Operation[JobAPI]:
        job = yield from submit(self._api, self._job(fields), live)
        self._begun = True
        return job

    def _job(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        if "service" in self._params:
            raise ValueError("a service runs no jobs: start a process in it")
        job = {**self._defaults, **given(fields), **self._place}
        is_python = "code" in job and job.get("language", "python").lower() in PYTHON
        if is_python and not job.keys() & {"tests", "test_code", "args", "user"}:
            job.setdefault("stateful", True)
        if self._requires_state and self._begun:
            job.setdefault("require_state", True)
        return job

    def _begin(self) -> Operation[None]:
        """Starts the container with the session's budget and image, before a call that cannot carry those."""
        if self._begun:
            return
        try:  # another client may have started it, and a start_only job would then queue behind that one's jobs
            self._begun = (yield from self.info()).state != "starting"
        except NotFoundError:
            pass
        if not self._begun:
            shape = {name: self._defaults[name] for name in ("budget", "image") if name in self._defaults}
            result = yield from self._api.run({**self._place, **shape, "start_only": True})
            if not result.ok:
                status = 422 if result.status == "rejected" else 502
                raise APIError(f"the session did not start: {result.error}", status, result.error_field)
            self._begun = True

    def start(self, command: Command, terminal: tuple[int, int] | None, **options: Any) -> Operation[ProcessAPI]:
        yield from self._begin()
        process = self.process(options["id"] or f"p-{uuid.uuid4().hex[:20]}")
        body = {
            **options, "id": process.id, "command": ["sh", "-c", command] if isinstance(command, str) else [*command],
            "terminal": terminal and {"rows": terminal[0], "columns": terminal[1]},
        }
        try:
            yield from self._api.call(Request("POST", f"{self._path}/processes", self._params, as_json(body)))
        except APIError as error:
            if error.code != "taken" or options["id"]:  # a generated id is taken only by our own retry
                raise
        return process

    def process(self, process_id: str) -> ProcessAPI:
        return ProcessAPI(self._api, self._path, self._params, process_id)

    def processes(self) -> Operation[list[ProcessInfo]]:
        answer = yield from self._api.ask(Request("GET", f"{self._path}/processes", self._params))
        return [known(ProcessInfo, process) for process in answer["processes"] or ()]

    def upload(self, path: str, content: Content, user: str | None, mode: int | None) -> Operation[None]:
        if not isinstance(content, os.PathLike):
            data = content.encode() if isinstance(content, str) else bytes(content)
            return (yield from self._put(path, data, len(data), user, mode))
        with open(content, "rb") as file:
            if not os.path.isfile(content):  # a pipe has no size, and cannot be sent twice
                return (yield from self.upload(path, file.read(LARGEST_STREAM + 1), user, mode))
            yield from self._put(path, file, os.fstat(file.fileno()).st_size, user, mode)

    def _put(self, path: str, body: bytes | IO[bytes], size: int, user: str | None,
             mode: int | None) -> Operation[None]:
        streamed = path.startswith(("/", "~/")) or user is not None or mode is not None
        _check_size(path, size, LARGEST_STREAM if streamed else LARGEST_JOB_FILE)
        if streamed or self._defaults.keys() & {"budget", "image"}:
            yield from self._begin()
        required = "true" if self._requires_state and self._begun else None
        params = self._file(path, user, mode=None if mode is None else f"{mode:o}", require_state=required)
        yield from self._api.call(Request("PUT", f"{self._path}/files", params, body, "application/octet-stream"))
        self._begun = True

    def upload_archive(self, path: str, archive: IO[bytes], user: str | None) -> Operation[None]:
        _check_size(path, archive.seek(0, os.SEEK_END), LARGEST_STREAM)
        yield from self._begin()
        params = self._file(path, user)
        yield from self._api.call(Request("PUT", f"{self._path}/files/archive", params, archive, "application/x-tar"))

    def download(self, path: str, user: str | None, route: str = "", stream: bool = False) -> Operation[httpx.Response]:
        return self._api.call(Request("GET", f"{self._path}/files{route}", self._file(path, user), stream=stream))

    def stat(self, path: str, user: str | None) -> Operation[Entry]:
        return self._entry(Request("GET", f"{self._path}/files/stat", self._file(path, user)))

    def entries(self, path: str, user: str | None, depth: int) -> Operation[list[Entry]]:
        params = self._file(path, user, depth=depth)
        answer = yield from self._api.ask(Request("GET", f"{self._path}/files/list", params))
        return [known(Entry, entry) for entry in answer["entries"] or ()]

    def make_folder(self, path: str, user: str | None) -> Operation[Entry]:
        yield from self._begin()
        request = Request("POST", f"{self._path}/files/folder", self._file(path, user), once=True)
        return (yield from self._entry(request))

    def move(self, path: str, to: str, user: str | None) -> Operation[Entry]:
        return self._entry(Request("POST", f"{self._path}/files/move", self._file(path, user, to=to), once=True))

    def remove(self, path: str, user: str | None, recursive: bool) -> Operation[None]:
        params = self._file(path, user, recursive=str(recursive).lower())
        yield from self._api.call(Request("DELETE", f"{self._path}/files", params, once=True))

    def _entry(self, request: Request) -> Operation[Entry]:
        return known(Entry, (yield from self._api.ask(request)))

    def _file(self, path: str, user: str | None, **more: object) -> dict[str, str]:
        params = given({**self._params, "path": path, "as_user": user, **more})
        return {name: str(value) for name, value in params.items()}


def _check_size(path: str, size: int, limit: int) -> None:
    """Checks before sending: the server would close the connection mid-upload, and its error would be lost."""
    if size > limit:
        hint = "; an absolute path takes up to 1GiB" if limit < LARGEST_STREAM else ""
        raise APIError(f"{path!r} is larger than the limit of {limit >> 20}MiB{hint}", 413, code="too_large")
