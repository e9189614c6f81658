"""The blocking client's sessions, jobs and processes."""
from __future__ import annotations

import builtins
import tempfile
from contextlib import closing, suppress
from typing import IO, Any, Generator, Mapping, Protocol, Sequence, TypeVar

import httpx

from . import _archive
from ._api import Operation
from ._archive import LocalPath
from ._errors import SandqError, cut_short
from ._events import Events
from ._job import JobAPI
from ._process import ProcessAPI
from ._records import Chunk, Entry, Network, Output, Port, ProcessInfo, SessionInfo, Snapshot
from ._results import Result
from ._session import Command, Content, SessionAPI

T = TypeVar("T")


class Drive(Protocol):
    def __call__(self, operation: Operation[T]) -> T: ...


class Session:
    """Made by `Client.session` or `Client.create_session`. Leaving its `with` block removes the container.

    A path is absolute, under `~/`, or relative to the folder where jobs start. `user` needs `profile: machine`.
    """

    def __init__(self, drive: Drive, api: SessionAPI) -> None:
        self.name = api.name
        self._drive, self._api = drive, api

    def run(self, code: str | None = None, **fields: Any) -> Result:
        """Runs a job in the session. Python code is stateful, unless `stateful=False`."""
        return self._drive(self._api.run({"code": code, **fields}))

    def submit(self, code: str | None = None, *, live: bool = False, **fields: Any) -> Job:
        """As `Client.submit`. The session's jobs run in the order submitted."""
        return Job(self._drive, self._drive(self._api.submit({"code": code, **fields}, live)))

    def info(self) -> SessionInfo:
        return self._drive(self._api.info())

    def extend(self, seconds: float) -> SessionInfo:
        """Makes the lease end that long from now."""
        return self._drive(self._api.extend(seconds))

    def pause(self, *, memory: bool = True, lifetime_seconds: float | None = None) -> SessionInfo:
        """Freezes its processes. Without `memory`, only its files are kept, and it holds no room."""
        return self._drive(self._api.pause(memory, lifetime_seconds))

    def resume(self, lifetime_seconds: float | None = None) -> SessionInfo:
        """Ends a pause. If the fleet is full, it waits for room."""
        return self._drive(self._api.resume(lifetime_seconds))

    def snapshot(self, lifetime_seconds: float | None = None) -> Snapshot:
        """Saves a machine's files, but not its processes or variables, for `Client.create_session`."""
        return self._drive(self._api.snapshot(lifetime_seconds))

    def network(self) -> Network:
        """Returns the rules in force: the session's own, or else its sandbox's."""
        return self._drive(self._api.network())

    def set_network(self, policy: str, allowed_hosts: Sequence[str] | None = None) -> Network:
        """Replaces its rules, within its sandbox's, and closes the connections that they do not allow."""
        return self._drive(self._api.set_network(policy, allowed_hosts))

    def ports(self) -> builtins.list[Port]:
        """Lists the TCP ports on which something listens."""
        return self._drive(self._api.ports())

    def port(self, number: int) -> Port:
        """Returns the address and token of a port, whether or not anything listens yet."""
        return self._drive(self._api.port(number))

    def start(self, command: Command, *, cwd: str | None = None, user: str | None = None,
              env: Mapping[str, str] | None = None, stdin: bool = False, merge_output: bool = False,
              terminal: tuple[int, int] | None = None, timeout_seconds: float | None = None,
              id: str | None = None) -> Process:
        """Starts a background process: an argv, or text for `sh`. `terminal` is rows and columns."""
        return Process(self._drive, self._drive(self._api.start(
            command, terminal, cwd=cwd, user=user, env=env, stdin=stdin, merge_output=merge_output,
            timeout_seconds=timeout_seconds, id=id)))

    def service(self, name: str) -> Session:
        """Returns a handle to the machine of one of its services, for processes and files only."""
        return Session(self._drive, self._api.service(name))

    def process(self, id: str) -> Process:
        """Returns a handle to a process that was started earlier, by any client."""
        return Process(self._drive, self._api.process(id))

    def processes(self) -> builtins.list[ProcessInfo]:
        return self._drive(self._api.processes())

    def upload(self, path: str, content: Content, *, user: str | None = None, mode: int | None = None) -> None:
        """Writes bytes, text, or the local file that a `pathlib.Path` names."""
        self._drive(self._api.upload(path, content, user, mode))

    def download(self, path: str, *, user: str | None = None) -> bytes:
        return self._drive(self._api.download(path, user)).content

    def download_to(self, path: str, local: LocalPath, *, user: str | None = None) -> None:
        """Saves a file without holding it in memory."""
        with closing(self._drive(self._api.download(path, user, stream=True))) as response, open(local, "wb") as file:
            _save(response, file)

    def upload_folder(self, path: str, local: LocalPath, *, user: str | None = None) -> None:
        """Copies what a local folder holds into a folder of the session."""
        with tempfile.TemporaryFile() as archive:
            _archive.pack(local, archive)
            self._drive(self._api.upload_archive(path, archive, user))

    def download_folder(self, path: str, local: LocalPath, *, user: str | None = None) -> builtins.list[str]:
        """Copies a folder out. Returns the names skipped: special files, and links that lead out of the folder."""
        with tempfile.TemporaryFile() as archive:
            with closing(self._drive(self._api.download(path, user, "/archive", stream=True))) as response:
                _save(response, archive)
            return _archive.unpack(archive, local)

    def stat(self, path: str, *, user: str | None = None) -> Entry:
        return self._drive(self._api.stat(path, user))

    def list(self, path: str = ".", *, depth: int = 1, user: str | None = None) -> builtins.list[Entry]:
        return self._drive(self._api.entries(path, user, depth))

    def make_folder(self, path: str, *, user: str | None = None) -> Entry:
        return self._drive(self._api.make_folder(path, user))

    def move(self, path: str, to: str, *, user: str | None = None) -> Entry:
        return self._drive(self._api.move(path, to, user))

    def remove(self, path: str, *, recursive: bool = False, user: str | None = None) -> None:
        self._drive(self._api.remove(path, user, recursive))

    def close(self) -> None:
        self._drive(self._api.close())

    def __enter__(self) -> Session:
        return self

    def __exit__(self, failure: object, *rest: object) -> None:
        try:
            self.close()
        except SandqError:
            if failure is None:  # the first error is the one to show
                raise


class Job:
    """Made by `submit` or `Client.job`. The job keeps running even if this process exits."""

    def __init__(self, drive: Drive, api: JobAPI) -> None:
        self.id = api.id
        self._drive, self._api = drive, api

    def state(self) -> str:
        """Returns "queued", "running" or "done"."""
        return self._drive(self._api.state())

    def poll(self) -> Result | None:
        """Returns the result, or None if the job is not done."""
        return self._drive(self._api.poll())

    def wait(self) -> Result:
        return self._drive(self._api.wait())

    def stream(self) -> Generator[Chunk, None, None]:
        """Yields the output from its start until the job is done: as it comes, if it was submitted with `live`."""
        return _follow(self._drive, self._api.events())

    def cancel(self) -> None:
        self._drive(self._api.cancel())


class Process:
    """Made by `Session.start` or `Session.process`."""

    def __init__(self, drive: Drive, api: ProcessAPI) -> None:
        self.id = api.id
        self._drive, self._api = drive, api

    def info(self) -> ProcessInfo:
        return self._drive(self._api.info())

    def wait(self) -> ProcessInfo:
        return self._drive(self._api.info(wait=True))

    def read(self, offset: int = 0, *, wait_seconds: float = 0) -> Output:
        """Returns one page of output, waiting up to `wait_seconds` (at most 60) for its first byte."""
        return self._drive(self._api.read(offset, wait_seconds))

    def follow(self, offset: int = 0, *, allow_gaps: bool = False) -> Generator[Chunk, None, None]:
        """Yields output until the process ends. Raises `OutputLostError` if some is no longer kept."""
        return _follow(self._drive, self._api.events(offset, allow_gaps))

    def write(self, data: bytes | str) -> None:
        """Needs `stdin=True` or a terminal."""
        self._drive(self._api.write(data))

    def close_stdin(self) -> None:
        self._drive(self._api.tell("stdin", close=True))

    def signal(self, name: str = "SIGTERM") -> None:
        """Signals its process group."""
        self._drive(self._api.tell("signal", once=True, signal=name))

    def resize(self, rows: int, columns: int) -> None:
        self._drive(self._api.tell("resize", rows=rows, columns=columns))

    def kill(self) -> None:
        """Ends it and all its descendants."""
        self._drive(self._api.kill())


def _follow(drive: Drive, events: Events) -> Generator[Chunk, None, None]:
    while not events.ended:
        with closing(drive(events.open())) as response, suppress(httpx.TransportError):
            for data in response.iter_bytes():
                yield from events.take(data)


def _save(response: httpx.Response, file: IO[bytes]) -> None:
    try:
        for data in response.iter_bytes():
            file.write(data)
    except httpx.TransportError as error:
        raise cut_short(error) from error
