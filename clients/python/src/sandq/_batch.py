"""What `map` does with each job, for both clients."""
from __future__ import annotations

import uuid
from dataclasses import replace
from typing import Any, Mapping, Sized, Union

from tqdm.auto import tqdm

from ._api import API, Operation, given
from ._errors import APIError
from ._results import Result, read_result

JobLike = Union[str, Mapping[str, Any]]

CONCURRENCY = 16
# Input is read this many times the concurrency ahead, so that one slow job does not idle the rest.
READ_AHEAD = 8
# How often a job that expired in the queue is resubmitted.
REQUEUES = 3
# HTTP errors that concern one job, and the status of its result. Any other would affect every job, and is raised.
STATUS_OF_REFUSAL = {400: "rejected", 413: "rejected", 422: "rejected", 410: "lost", 500: "error"}


class Batch:
    def __init__(self, api: API, jobs: object, concurrency: int, progress: bool | None,
                 defaults: Mapping[str, Any]) -> None:
        if isinstance(jobs, (str, bytes, Mapping)):
            raise TypeError("map takes an iterable of jobs; use run for one")
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        self.concurrency, self.window = concurrency, concurrency * READ_AHEAD
        self.running: set[str] = set()
        self._api, self._defaults, self._key = api, given(defaults), str(uuid.uuid4())
        self._total, self._progress = len(jobs) if isinstance(jobs, Sized) else None, progress

    def progress_bar(self) -> Any:
        disable: Any = None if self._progress is None else not self._progress  # None: unless stderr is a terminal
        return tqdm(total=self._total, unit="job", disable=disable)

    def run(self, index: int, item: JobLike) -> Operation[Result]:
        """Runs one job under a generated id. The caller's id only labels the result, so it need not be unique."""
        job = dict(self._defaults)
        try:
            if not isinstance(item, (str, Mapping)):
                raise TypeError(f"a job is a string of code or a mapping, not {type(item).__name__}")
            job.update({"code": item} if isinstance(item, str) else given(item))
            result = yield from self._run_in_batch(index, job)
        except (TypeError, ValueError) as error:  # it has no JSON form
            result = _unrun(job, "rejected", str(error))
        except APIError as error:
            refused = error.field == "sandbox" or error.code == "quota"
            status = "rejected" if refused else STATUS_OF_REFUSAL.get(error.status)
            if status is None:
                raise
            result = _unrun(job, status, error.message)
        label = str(job.get("id", result.id or f"{self._key}.{index}"))
        return replace(result, id=label, raw={**result.raw, "id": label})

    def _run_in_batch(self, index: int, job: Mapping[str, Any]) -> Operation[Result]:
        job = {"priority": "low", **job, "batch": str(uuid.uuid5(uuid.UUID(self._key), str(job.get("batch"))))}
        sharing = {} if "scope" in job or "identity" in job else {"scope": "batch"}
        for attempt in range(1 + REQUEUES):
            job_id = f"{self._key}.{index}.{attempt}"
            self.running.add(job_id)
            try:
                result = yield from self._api.run({**job, **sharing, "id": job_id}, keep=False)
            finally:
                self.running.discard(job_id)
            if sharing and result.status == "rejected" and (result.error or "").startswith("scope: "):
                sharing = {}  # the sandbox does not allow it
            elif result.status != "expired" or result.started:
                break
        return result


def _unrun(job: Mapping[str, Any], status: str, why: str) -> Result:
    started = status != "rejected"
    return read_result({"status": status, "error": why, "started": started, "metadata": job.get("metadata")})
