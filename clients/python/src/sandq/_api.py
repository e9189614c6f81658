"""The HTTP protocol, without I/O (sans-I/O).

An operation is a generator that yields requests. Its driver sends back each response, or throws in the exception that
interrupted the request. The sync and the async client differ only in that driver.
"""
from __future__ import annotations

import json
import os
import random
import time
import uuid
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import IO, Any, AsyncIterator, Generator, Iterator, Mapping, TypeVar
from urllib.parse import quote

import httpx

from ._errors import UnavailableError, is_problem, refusal
from ._results import Result, read_result
from ._values import write_case

DEFAULT_URL = "http://127.0.0.1:8080"
# A job can legitimately take a long time. After the read timeout, the client retries the request.
TIMEOUT = httpx.Timeout(60, connect=10, read=900, pool=None)
CANCEL_TIMEOUT = httpx.Timeout(5)
# A cancellation can overtake its job on the way to the server, so it is repeated.
CANCEL_PAUSES = (0, 0.1, 0.3, 1)
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 1.0
# The most that one attempt counts against retry_seconds. A longer one was waiting for its job, not for an outage.
LONGEST_CHARGE = 5.0
# Error codes that are not retried despite their retryable HTTP status, since the condition may never clear.
FINAL_CODES = ("busy", "no_room", "quota")
BINARY = (bytes, bytearray)

# A private generator, so that retries do not disturb a caller that has seeded the random module.
_jitter = random.SystemRandom()


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    params: Mapping[str, str | list[str]] = field(default_factory=dict)
    content: bytes | IO[bytes] | None = None  # a file is sent from its start
    content_type: str = "application/json"
    timeout: httpx.Timeout = field(default_factory=lambda: TIMEOUT)
    pause: float = 0  # before it is sent
    headers: Mapping[str, str] = field(default_factory=dict)
    stream: bool = False  # the body of a success is left for the caller to read and close
    once: bool = False  # not idempotent: never retried if it may have arrived

    def build(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        headers = {"Content-Type": self.content_type, **self.headers}
        content: Any = self.content
        if content is not None and not isinstance(content, bytes):
            headers["Content-Length"] = str(content.seek(0, os.SEEK_END))
            content = _async_pieces(content) if isinstance(http, httpx.AsyncClient) else _pieces(content)
        return http.build_request(self.method, self.path, params=self.params, content=content, headers=headers,
                                  timeout=self.timeout)


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while piece := file.read(1 << 20):
        yield piece


async def _async_pieces(file: IO[bytes]) -> AsyncIterator[bytes]:
    for piece in _pieces(file):
        yield piece


T = TypeVar("T")
Operation = Generator[Request, httpx.Response, T]


class API:
    def __init__(self, url: str | None, token: str | None, retry_seconds: float) -> None:
        self._url = str(url or os.environ.get("SANDQ_URL") or DEFAULT_URL)
        if httpx.URL(self._url).scheme not in ("http", "https"):
            raise ValueError(f"the server's URL must start with http:// or https://, as {DEFAULT_URL} does")
        self._token = (os.environ.get("SANDQ_TOKEN", "") if token is None else token).strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise ValueError("the token has characters that a header cannot carry")
        self._retry_seconds = retry_seconds
        self._answered = False
        self.warned: set[str] = set()

    def http_options(self) -> dict[str, Any]:
        return {
            "base_url": self._url, "headers": {"Authorization": f"Bearer {self._token}"} if self._token else {},
            "limits": httpx.Limits(max_connections=None, max_keepalive_connections=None),
        }

    def call(self, request: Request) -> Operation[httpx.Response]:
        """Sends a request, retrying transient failures with backoff for up to retry_seconds."""
        spent, pause = 0.0, FIRST_PAUSE
        while True:
            began = time.monotonic()
            try:
                response = yield request
            except httpx.TransportError as error:
                trouble = f"{type(error).__name__}: {error}"
                if isinstance(error, httpx.ConnectError) and not self._answered:  # a wrong URL, most likely
                    raise self._unavailable(f"{trouble}; start `sandq serve`, or correct the URL") from error
                if request.once and not isinstance(error, (httpx.ConnectError, httpx.ConnectTimeout)):
                    raise self._unavailable(f"{trouble}; the request may have been carried out") from error
            else:
                self._answered, status = True, response.status_code
                if response.is_success:
                    return response
                refused = refusal(response)
                if status not in (429, 503) and (status not in (502, 504) or is_problem(response)):
                    raise refused
                if refused.code in FINAL_CODES:
                    raise refused
                trouble = str(refused)
                if request.once and status != 429:
                    raise self._unavailable(f"{trouble}; the request may have been carried out")
                if status == 429 and is_problem(response):  # the tenant's own backlog will drain: not an outage
                    spent, began = 0, time.monotonic()
            spent += min(time.monotonic() - began, LONGEST_CHARGE)
            if spent >= self._retry_seconds:
                raise self._unavailable(trouble)
            request = replace(request, pause=pause * _jitter.uniform(0.5, 1))
            pause = min(2 * pause, LONGEST_PAUSE)

    def ask(self, request: Request) -> Operation[dict[str, Any]]:
        response = yield from self.call(request)
        with suppress(ValueError):
            if isinstance(answer := response.json(parse_int=whole_number), dict):
                return answer
        raise refusal(response)

    def _unavailable(self, trouble: str) -> UnavailableError:
        url = httpx.URL(self._url)
        return UnavailableError(f"sandq at {url.scheme}://{url.netloc.decode()} is unavailable: {trouble}")

    def run(self, job: Mapping[str, Any], keep: bool = True) -> Operation[Result]:
        """Runs a job and waits for its result. The job's id makes retries of the request idempotent."""
        job = given(job)
        if job.get("id", "") == "":
            job["id"], keep = str(uuid.uuid4()), False
        request = Request("POST", "/v1/jobs", {"wait": "true", "keep": str(keep).lower()}, encode(job))
        try:
            response = yield from self.call(request)
        except (Exception, GeneratorExit):
            raise
        except BaseException:  # Ctrl-C, or a cancelled task
            yield from self.cancel(str(job["id"]), CANCEL_PAUSES)
            raise
        try:
            return read_result(response.json(parse_int=whole_number))
        except (ValueError, AttributeError):
            raise refusal(response) from None

    def cancel(self, job_id: str, pauses: tuple[float, ...] = (0,)) -> Operation[None]:
        """Cancels a job, trying after each pause until it is found. If it never is, it ends at its own timeout."""
        path = f"/v1/jobs/{segment(job_id)}/cancel"
        with suppress(httpx.TransportError):
            for pause in pauses:
                if (yield Request("POST", path, timeout=CANCEL_TIMEOUT, pause=pause)).status_code != 404:
                    return


def whole_number(digits: str) -> int:
    """Parses an integer of any length, avoiding int()'s limit on digits."""
    return int(digits if len(digits) < 600 else Decimal(digits))


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def as_json(fields: Mapping[str, Any]) -> bytes:
    return json.dumps(given(fields), default=dict).encode()  # the default is for mappings such as os.environ


def segment(name: str) -> str:
    """Escapes a name for a URL's path, where ".." would be resolved."""
    return quote(name, safe="").replace(".", "%2E")


def encode(job: Mapping[str, Any]) -> bytes:
    """Moves bytes to the fields that carry them as base64, and gives a function's values their JSON form."""
    wire = dict(job)
    if isinstance(wire.get("stdin"), BINARY):
        wire["stdin_base64"] = b64encode(wire.pop("stdin")).decode()
    for name in ("files", "env"):
        if isinstance(values := wire.get(name), Mapping):
            binary = {key: b64encode(data).decode() for key, data in values.items() if isinstance(data, BINARY)}
            wire[name] = {key: text for key, text in values.items() if key not in binary}
            if binary:
                wire[f"{name}_base64"] = {**wire.get(f"{name}_base64", {}), **binary}
    if "function" in wire and isinstance(wire.get("tests"), (list, tuple)):
        wire["tests"] = [write_case(case) for case in wire["tests"]]
    return json.dumps(wire).encode()
