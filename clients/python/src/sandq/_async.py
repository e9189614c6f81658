"""The asyncio client. Its methods mean what the blocking client's do."""
from __future__ import annotations

import asyncio
from collections import deque
from typing import Any, AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, TypeVar

import httpx

from ._api import API, Operation
from ._batch import CONCURRENCY, Batch, JobLike
from ._connections import Connections
from ._errors import SandqError
from ._results import Result
from ._session import Content, SessionAPI

T = TypeVar("T")


class AsyncClient:
    """As `Client`, for one event loop. Cancelling a task cancels its job."""

    def __init__(self, url: str | None = None, token: str | None = None, *, retry_seconds: float = 60) -> None:
        self._api = API(url, token, retry_seconds)
        self._connections = Connections(httpx.AsyncClient, self._api.http_options())

    @property
    def _http(self) -> httpx.AsyncClient:
        return self._connections.http

    async def run(self, code: str | None = None, **fields: Any) -> Result:
        return await self._drive(self._api.run({"code": code, **fields}))

    def map(self, jobs: Iterable[JobLike] | AsyncIterable[JobLike], *, concurrency: int = CONCURRENCY,
            progress: bool | None = None, **defaults: Any) -> AsyncGenerator[Result, None]:
        """As `Client.map`, for `async for`. The jobs may come from an async iterable too."""
        return self._map(Batch(self._api, jobs, concurrency, progress, defaults), _each(jobs))

    def session(self, name: str | None = None, *, agent: str = "python", user: str = "default",
                sandbox: str = "default", **defaults: Any) -> AsyncSession:
        return AsyncSession(self, SessionAPI(self._api, name, agent, user, sandbox, defaults))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _map(self, batch: Batch, jobs: AsyncIterator[JobLike]) -> AsyncGenerator[Result, None]:
        window: deque[asyncio.Task[Result]] = deque()
        room, index = asyncio.Semaphore(batch.concurrency), 0

        async def run(operation: Operation[Result]) -> Result:
            async with room:
                result = await self._drive(operation)
            bar.update()
            return result

        with batch.progress_bar() as bar:
            try:
                async for job in jobs:
                    window.append(asyncio.create_task(run(batch.run(index, job))))
                    index += 1
                    while window and (len(window) >= batch.window or window[0].done()):
                        yield await window.popleft()
                while window:
                    yield await window.popleft()
            finally:
                for task in window:
                    task.cancel()
                await asyncio.gather(*window, return_exceptions=True)

    async def _drive(self, operation: Operation[T]) -> T:
        sent: list[asyncio.Task[httpx.Response]] = []
        try:
            request = next(operation)
            while True:
                try:
                    await asyncio.sleep(request.pause)
                    # Shielded, since httpx can swallow a cancellation that comes while it connects.
                    sent.append(asyncio.create_task(self._http.send(request.build(self._http))))
                    response = await asyncio.shield(sent[-1])
                except GeneratorExit:
                    raise
                except BaseException as error:
                    request = operation.throw(error)
                else:
                    request = operation.send(response)
        except StopIteration as end:
            value: T = end.value
            return value
        finally:
            await _abandon(sent)


class AsyncSession:
    """As `Session`, for `async with`."""

    def __init__(self, client: AsyncClient, api: SessionAPI) -> None:
        self.name = api.name
        self._drive, self._api = client._drive, api

    async def run(self, code: str | None = None, **fields: Any) -> Result:
        return await self._drive(self._api.run({"code": code, **fields}))

    async def upload(self, path: str, content: Content) -> None:
        await self._drive(self._api.upload(path, content))

    async def download(self, path: str) -> bytes:
        return await self._drive(self._api.download(path))

    async def close(self) -> None:
        await self._drive(self._api.close())

    async def __aenter__(self) -> AsyncSession:
        return self

    async def __aexit__(self, failure: object, *rest: object) -> None:
        try:
            await self.close()
        except SandqError:
            if failure is None:
                raise


async def _abandon(tasks: list[asyncio.Task[httpx.Response]]) -> None:
    while unfinished := [task for task in tasks if task.cancel()]:
        await asyncio.wait(unfinished, timeout=0.1)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # or asyncio would log it as overlooked


async def _each(jobs: Iterable[JobLike] | AsyncIterable[JobLike]) -> AsyncIterator[JobLike]:
    if isinstance(jobs, AsyncIterable):
        async for job in jobs:
            yield job
    else:
        for job in jobs:
            yield job
