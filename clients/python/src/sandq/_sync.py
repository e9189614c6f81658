"""The blocking client."""
from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, Generator, Iterable, TypeVar

import httpx

from ._api import API, CANCEL_PAUSES, Operation
from ._batch import CONCURRENCY, Batch, JobLike
from ._connections import Connections
from ._errors import SandqError
from ._results import Result
from ._session import Content, SessionAPI

T = TypeVar("T")


class Client:
    """A connection to `enqueue serve`, which threads may share, and which survives a fork and pickling.

    `url` and `token` default to SANDQ_URL and SANDQ_TOKEN. An outage is waited out for `retry_seconds`.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, retry_seconds: float = 60) -> None:
        self._api = API(url, token, retry_seconds)
        self._connections = Connections(httpx.Client, self._api.http_options())

    @property
    def _http(self) -> httpx.Client:
        return self._connections.http

    def run(self, code: str | None = None, **fields: Any) -> Result:
        """Runs one job. The keywords are a job's fields, such as `language`, `stdin` and `run_timeout_seconds`."""
        return self._drive(self._api.run({"code": code, **fields}))

    def map(self, jobs: Iterable[JobLike], *, concurrency: int = CONCURRENCY, progress: bool | None = None,
            **defaults: Any) -> Generator[Result, None, None]:
        """Yields a result for each job, in order. A job is its code, or a mapping of fields over the `defaults`.

        Jobs are read and run as results are taken, and closing the generator cancels those in flight. A bad job gets
        a rejected result. By default, progress is shown if stderr is a terminal.
        """
        return self._map(Batch(self._api, jobs, concurrency, progress, defaults), jobs)

    def session(self, name: str | None = None, *, agent: str = "python", user: str = "default",
                sandbox: str = "default", **defaults: Any) -> Session:
        """Names a container that keeps its files, processes and Python variables from one job to the next."""
        return Session(self, SessionAPI(self._api, name, agent, user, sandbox, defaults))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _map(self, batch: Batch, jobs: Iterable[JobLike]) -> Generator[Result, None, None]:
        window: deque[Future[Result]] = deque()
        threads, stopped = ThreadPoolExecutor(batch.concurrency, "sandq"), threading.Event()

        def run(operation: Operation[Result]) -> Result:
            result = self._drive(operation, stopped)
            with bar.get_lock():
                bar.update()
            return result

        with batch.progress_bar() as bar:
            try:
                for index, job in enumerate(jobs):
                    window.append(threads.submit(run, batch.run(index, job)))
                    while window and (len(window) >= batch.window or window[0].done()):
                        yield window[0].result()
                        window.popleft()
                while window:
                    yield window[0].result()
                    window.popleft()
            finally:
                stopped.set()
                threads.shutdown(wait=False, cancel_futures=True)
                self._cancel(batch, [future for future in window if not future.done()])

    def _cancel(self, batch: Batch, unfinished: list[Future[Result]]) -> None:
        for _ in CANCEL_PAUSES:
            for job_id in batch.running.copy():
                if not self._http.is_closed:
                    self._drive(self._api.cancel(job_id))
            if not wait(unfinished, timeout=1).not_done:
                return

    def _drive(self, operation: Operation[T], stopped: threading.Event | None = None) -> T:
        stopped = stopped or threading.Event()
        try:
            request = next(operation)
            while not stopped.is_set():
                try:
                    if request.pause and stopped.wait(request.pause):
                        break
                    response = self._http.send(request.build(self._http))
                except BaseException as error:
                    request = operation.throw(error)
                else:
                    request = operation.send(response)
        except StopIteration as end:
            value: T = end.value
            return value
        operation.close()
        raise CancelledError


class Session:
    """Made by `Client.session`. Leaving its `with` block removes the container."""

    def __init__(self, client: Client, api: SessionAPI) -> None:
        self.name = api.name
        self._drive, self._api = client._drive, api

    def run(self, code: str | None = None, **fields: Any) -> Result:
        """Runs a job in the session. Python code is stateful, unless `stateful=False`."""
        return self._drive(self._api.run({"code": code, **fields}))

    def upload(self, path: str, content: Content) -> None:
        """Writes bytes, text, or the local file that a `pathlib.Path` names, to a path in the session's folder."""
        self._drive(self._api.upload(path, content))

    def download(self, path: str) -> bytes:
        return self._drive(self._api.download(path))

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
