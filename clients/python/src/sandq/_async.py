"""The asyncio client. Its methods mean what the blocking client's do."""
from __future__ import annotations

import asyncio
from collections import deque
from typing import Any, AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Mapping, TypeVar

import httpx

from . import _fleet
from ._api import API, Operation, Request
from ._async_handles import AsyncJob, AsyncSession
from ._batch import CONCURRENCY, Batch, JobLike
from ._build import AsyncBuilds
from ._connections import Connections
from ._job import JobAPI, submit
from ._records import ImageStatus, SessionInfo, Snapshot
from ._results import Result
from ._score import Completion, Score, score
from ._session import SessionAPI
from ._usage import TenantUsage, usage

T = TypeVar("T")


class AsyncClient(AsyncBuilds):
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

    async def score(self, problem: Mapping[str, Any], completions: Iterable[Completion],
                    **options: Any) -> list[Score]:
        return await self._drive(score(self._api, problem, completions, options))

    def session(self, name: str | None = None, *, agent: str = "python", user: str = "default",
                sandbox: str = "default", **defaults: Any) -> AsyncSession:
        return AsyncSession(self._drive, SessionAPI(self._api, name, agent, user, sandbox, defaults))

    async def submit(self, code: str | None = None, *, live: bool = False, **fields: Any) -> AsyncJob:
        return AsyncJob(self._drive, await self._drive(submit(self._api, {"code": code, **fields}, live)))

    def job(self, id: str) -> AsyncJob:
        return AsyncJob(self._drive, JobAPI(self._api, id))

    async def create_session(
        self, name: str | None = None, *, agent: str = "python", user: str = "default", sandbox: str = "default",
        image: str | None = None, snapshot: Snapshot | str | None = None, lifetime_seconds: float | None = None,
        env: Mapping[str, str] | None = None, labels: Mapping[str, str] | None = None,
        budget: Mapping[str, Any] | None = None, wait_seconds: float | None = None,
        network: Mapping[str, Any] | None = None, auto_pause: Mapping[str, Any] | None = None,
        auto_resume: bool = False, services: Iterable[Mapping[str, Any]] | None = None, **defaults: Any,
    ) -> AsyncSession:
        api = SessionAPI(self._api, name, agent, user, sandbox, defaults)
        await self._drive(api.create({
            "image": image, "snapshot": snapshot, "lifetime_seconds": lifetime_seconds, "environment": env,
            "labels": labels, "budget": budget, "timeout_seconds": wait_seconds, "network": network,
            "auto_pause": auto_pause, "auto_resume": auto_resume, "services": services and list(services),
        }))
        return AsyncSession(self._drive, api)

    async def sessions(self, labels: Mapping[str, str] | None = None) -> list[SessionInfo]:
        return await self._drive(_fleet.sessions(self._api, labels))

    async def usage(self, days: int = 30) -> TenantUsage:
        """Says what the tenant has used in so many days of UTC, up to today, and what it holds now."""
        return await self._drive(usage(self._api, days))

    async def snapshots(self) -> list[Snapshot]:
        return await self._drive(_fleet.snapshots(self._api))

    async def delete_snapshot(self, snapshot: Snapshot | str) -> None:
        await self._drive(_fleet.delete_snapshot(self._api, snapshot))

    async def pull(self, images: Iterable[str], *, sandbox: str = "default", wait: bool = True) -> list[ImageStatus]:
        return await self._drive(_fleet.pull(self._api, images, sandbox, wait))

    async def images(self, sandbox: str = "default") -> list[ImageStatus]:
        return await self._drive(_fleet.images(self._api, sandbox))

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

    async def _send(self, request: Request) -> httpx.Response:
        response = await self._http.send(request.build(self._http), stream=request.stream)
        if not response.is_success:
            await response.aread()
        return response

    async def _drive(self, operation: Operation[T]) -> T:
        sent: list[asyncio.Task[httpx.Response]] = []
        try:
            request = next(operation)
            while True:
                try:
                    await asyncio.sleep(request.pause)
                    # Shielded, since httpx can swallow a cancellation that comes while it connects.
                    sent.append(asyncio.create_task(self._send(request)))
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


async def _abandon(tasks: list[asyncio.Task[httpx.Response]]) -> None:
    while unfinished := [task for task in tasks if task.cancel()]:
        await asyncio.wait(unfinished, timeout=0.1)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # or asyncio would log "exception was never retrieved"


async def _each(jobs: Iterable[JobLike] | AsyncIterable[JobLike]) -> AsyncIterator[JobLike]:
    if isinstance(jobs, AsyncIterable):
        async for job in jobs:
            yield job
    else:
        for job in jobs:
            yield job
