"""The blocking client."""
from __future__ import annotations

import threading
from collections import deque
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, Generator, Iterable, Mapping, TypeVar

import httpx

from . import _fleet
from ._api import API, CANCEL_PAUSES, Operation
from ._batch import CONCURRENCY, Batch, JobLike
from ._build import Builds
from ._connections import Connections
from ._job import JobAPI, submit
from ._records import ImageStatus, SessionInfo, Snapshot
from ._results import Result
from ._score import Completion, Score, score
from ._session import SessionAPI
from ._sync_handles import Job, Session
from ._usage import TenantUsage, usage

T = TypeVar("T")


class Client(Builds):
    """A connection to `sandq serve`, which threads may share, and which survives a fork and pickling.

    `url` and `token` default to SANDQ_URL and SANDQ_TOKEN. During an outage, it retries for `retry_seconds`.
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

    def score(self, problem: Mapping[str, Any], completions: Iterable[Completion], **options: Any) -> list[Score]:
        """Judges a model's replies to one problem: a row in any format that `sandq eval` reads.

        The keywords are the request's other fields, such as `partial` and `sandbox`. A busy fleet is waited for.
        """
        return self._drive(score(self._api, problem, completions, options))

    def session(self, name: str | None = None, *, agent: str = "python", user: str = "default",
                sandbox: str = "default", **defaults: Any) -> Session:
        """Returns a session: a container, started on first use, that keeps files, processes and Python variables."""
        return Session(self._drive, SessionAPI(self._api, name, agent, user, sandbox, defaults))

    def submit(self, code: str | None = None, *, live: bool = False, **fields: Any) -> Job:
        """Queues a job, and returns at once. With `live`, its output can be streamed as it comes."""
        return Job(self._drive, self._drive(submit(self._api, {"code": code, **fields}, live)))

    def job(self, id: str) -> Job:
        """Returns a handle to a job that was submitted earlier, by any client of the tenant."""
        return Job(self._drive, JobAPI(self._api, id))

    def create_session(self, name: str | None = None, *, agent: str = "python", user: str = "default",
                       sandbox: str = "default", image: str | None = None, snapshot: Snapshot | str | None = None,
                       lifetime_seconds: float | None = None, env: Mapping[str, str] | None = None,
                       labels: Mapping[str, str] | None = None, budget: Mapping[str, Any] | None = None,
                       wait_seconds: float | None = None, network: Mapping[str, Any] | None = None,
                       auto_pause: Mapping[str, Any] | None = None, auto_resume: bool = False,
                       services: Iterable[Mapping[str, Any]] | None = None, **defaults: Any) -> Session:
        """Starts a leased session, which is never evicted. If the fleet is full, it waits for room."""
        api = SessionAPI(self._api, name, agent, user, sandbox, defaults)
        self._drive(api.create({
            "image": image, "snapshot": snapshot, "lifetime_seconds": lifetime_seconds, "environment": env,
            "labels": labels, "budget": budget, "timeout_seconds": wait_seconds, "network": network,
            "auto_pause": auto_pause, "auto_resume": auto_resume, "services": services and list(services),
        }))
        return Session(self._drive, api)

    def sessions(self, labels: Mapping[str, str] | None = None) -> list[SessionInfo]:
        """Lists the tenant's sessions, or those that have all of the labels."""
        return self._drive(_fleet.sessions(self._api, labels))

    def usage(self, days: int = 30) -> TenantUsage:
        """Says what the tenant has used in so many days of UTC, up to today, and what it holds now."""
        return self._drive(usage(self._api, days))

    def snapshots(self) -> list[Snapshot]:
        return self._drive(_fleet.snapshots(self._api))

    def delete_snapshot(self, snapshot: Snapshot | str) -> None:
        self._drive(_fleet.delete_snapshot(self._api, snapshot))

    def pull(self, images: Iterable[str], *, sandbox: str = "default", wait: bool = True) -> list[ImageStatus]:
        """Has every worker of the sandbox pull the images. A pull that fails is a status, not an exception."""
        return self._drive(_fleet.pull(self._api, images, sandbox, wait))

    def images(self, sandbox: str = "default") -> list[ImageStatus]:
        return self._drive(_fleet.images(self._api, sandbox))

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
                    response = self._http.send(request.build(self._http), stream=request.stream)
                    if not response.is_success:
                        response.read()
                except BaseException as error:
                    request = operation.throw(error)
                else:
                    request = operation.send(response)
        except StopIteration as end:
            value: T = end.value
            return value
        operation.close()
        raise CancelledError
