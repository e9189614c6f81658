"""The asyncio client's sessions, jobs and processes. Their methods mean what the blocking ones do."""
from __future__ import annotations

import asyncio
import builtins
import tempfile
from contextlib import asynccontextmanager, suppress
from typing import IO, Any, AsyncGenerator, AsyncIterator, Awaitable, Mapping, Protocol, Sequence, TypeVar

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
    def __call__(self, operation: Operation[T]) -> Awaitable[T]: ...


class AsyncSession:
    def __init__(self, drive: Drive, api: SessionAPI) -> None:
        self.name = api.name
        self._drive, self._api = drive, api

    async def run(self, code: str | None = None, **fields: Any) -> Result:
        return await self._drive(self._api.run({"code": code, **fields}))

    async def submit(self, code: str | None = None, *, live: bool = False, **fields: Any) -> AsyncJob:
        return AsyncJob(self._drive, await self._drive(self._api.submit({"code": code, **fields}, live)))

    async def info(self) -> SessionInfo:
        return await self._drive(self._api.info())

    async def extend(self, seconds: float) -> SessionInfo:
        return await self._drive(self._api.extend(seconds))

    async def pause(self, *, memory: bool = True, lifetime_seconds: float | None = None) -> SessionInfo:
        return await self._drive(self._api.pause(memory, lifetime_seconds))

    async def resume(self, lifetime_seconds: float | None = None) -> SessionInfo:
        return await self._drive(self._api.resume(lifetime_seconds))

    async def snapshot(self, lifetime_seconds: float | None = None) -> Snapshot:
        return await self._drive(self._api.snapshot(lifetime_seconds))

    async def network(self) -> Network:
        return await self._drive(self._api.network())

    async def set_network(self, policy: str, allowed_hosts: Sequence[str] | None = None) -> Network:
        return await self._drive(self._api.set_network(policy, allowed_hosts))

    async def ports(self) -> builtins.list[Port]:
        return await self._drive(self._api.ports())

    async def port(self, number: int) -> Port:
        return await self._drive(self._api.port(number))

    async def start(self, command: Command, *, cwd: str | None = None, user: str | None = None,
                    env: Mapping[str, str] | None = None, stdin: bool = False, merge_output: bool = False,
                    terminal: tuple[int, int] | None = None, timeout_seconds: float | None = None,
                    id: str | None = None) -> AsyncProcess:
        return AsyncProcess(self._drive, await self._drive(self._api.start(
            command, terminal, cwd=cwd, user=user, env=env, stdin=stdin, merge_output=merge_output,
            timeout_seconds=timeout_seconds, id=id)))

    def service(self, name: str) -> AsyncSession:
        return AsyncSession(self._drive, self._api.service(name))

    def process(self, id: str) -> AsyncProcess:
        return AsyncProcess(self._drive, self._api.process(id))

    async def processes(self) -> builtins.list[ProcessInfo]:
        return await self._drive(self._api.processes())

    async def upload(self, path: str, content: Content, *, user: str | None = None, mode: int | None = None) -> None:
        await self._drive(self._api.upload(path, content, user, mode))

    async def download(self, path: str, *, user: str | None = None) -> bytes:
        return (await self._drive(self._api.download(path, user))).content

    async def download_to(self, path: str, local: LocalPath, *, user: str | None = None) -> None:
        async with _opened(self._drive(self._api.download(path, user, stream=True))) as response:
            with open(local, "wb") as file:
                await _save(response, file)

    async def upload_folder(self, path: str, local: LocalPath, *, user: str | None = None) -> None:
        with tempfile.TemporaryFile() as archive:
            await asyncio.to_thread(_archive.pack, local, archive)
            await self._drive(self._api.upload_archive(path, archive, user))

    async def download_folder(self, path: str, local: LocalPath, *, user: str | None = None) -> builtins.list[str]:
        with tempfile.TemporaryFile() as archive:
            async with _opened(self._drive(self._api.download(path, user, "/archive", stream=True))) as response:
                await _save(response, archive)
            return await asyncio.to_thread(_archive.unpack, archive, local)

    async def stat(self, path: str, *, user: str | None = None) -> Entry:
        return await self._drive(self._api.stat(path, user))

    async def list(self, path: str = ".", *, depth: int = 1, user: str | None = None) -> builtins.list[Entry]:
        return await self._drive(self._api.entries(path, user, depth))

    async def make_folder(self, path: str, *, user: str | None = None) -> Entry:
        return await self._drive(self._api.make_folder(path, user))

    async def move(self, path: str, to: str, *, user: str | None = None) -> Entry:
        return await self._drive(self._api.move(path, to, user))

    async def remove(self, path: str, *, recursive: bool = False, user: str | None = None) -> None:
        await self._drive(self._api.remove(path, user, recursive))

    async def close(self) -> None:
        await self._drive(self._api.close())

    async def __aenter__(self) -> AsyncSession:
        return self

    async def __aexit__(self, failure: object, *rest: object) -> None:
        try:
            await self.close()
        except SandqError:
            if failure is None:  # the first error is the one to show
                raise


class AsyncJob:
    def __init__(self, drive: Drive, api: JobAPI) -> None:
        self.id = api.id
        self._drive, self._api = drive, api

    async def state(self) -> str:
        return await self._drive(self._api.state())

    async def poll(self) -> Result | None:
        return await self._drive(self._api.poll())

    async def wait(self) -> Result:
        return await self._drive(self._api.wait())

    def stream(self) -> AsyncGenerator[Chunk, None]:
        return _follow(self._drive, self._api.events())

    async def cancel(self) -> None:
        await self._drive(self._api.cancel())


class AsyncProcess:
    def __init__(self, drive: Drive, api: ProcessAPI) -> None:
        self.id = api.id
        self._drive, self._api = drive, api

    async def info(self) -> ProcessInfo:
        return await self._drive(self._api.info())

    async def wait(self) -> ProcessInfo:
        return await self._drive(self._api.info(wait=True))

    async def read(self, offset: int = 0, *, wait_seconds: float = 0) -> Output:
        return await self._drive(self._api.read(offset, wait_seconds))

    def follow(self, offset: int = 0, *, allow_gaps: bool = False) -> AsyncGenerator[Chunk, None]:
        return _follow(self._drive, self._api.events(offset, allow_gaps))

    async def write(self, data: bytes | str) -> None:
        await self._drive(self._api.write(data))

    async def close_stdin(self) -> None:
        await self._drive(self._api.tell("stdin", close=True))

    async def signal(self, name: str = "SIGTERM") -> None:
        await self._drive(self._api.tell("signal", once=True, signal=name))

    async def resize(self, rows: int, columns: int) -> None:
        await self._drive(self._api.tell("resize", rows=rows, columns=columns))

    async def kill(self) -> None:
        await self._drive(self._api.kill())


async def _follow(drive: Drive, events: Events) -> AsyncGenerator[Chunk, None]:
    while not events.ended:
        async with _opened(drive(events.open())) as response:
            with suppress(httpx.TransportError):
                async for data in response.aiter_bytes():
                    for chunk in events.take(data):
                        yield chunk


async def _save(response: httpx.Response, file: IO[bytes]) -> None:
    try:
        async for data in response.aiter_bytes():
            file.write(data)
    except httpx.TransportError as error:
        raise cut_short(error) from error


@asynccontextmanager
async def _opened(opening: Awaitable[httpx.Response]) -> AsyncIterator[httpx.Response]:
    response = await opening
    try:
        yield response
    finally:
        await response.aclose()
