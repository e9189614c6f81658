"""What is raised when there is no result. A program's own failure is a result."""
from __future__ import annotations

import httpx


class SandqError(Exception):
    """The base of this package's errors."""


class UnavailableError(SandqError):
    """The server could not be reached, or could not take work, for as long as the client tried."""


class APIError(SandqError):
    """The server refused the request.

    `field` names the part at fault, such as "budget.pids", and `code` the kind of refusal, such as "is_folder".
    """

    value: object = None  # the problem's own, as it came

    def __init__(self, message: str, status: int, field: str | None = None, code: str | None = None) -> None:
        super().__init__(message, status, field, code)  # so that it can be pickled
        self.message, self.status, self.field, self.code = message, status, field, code

    def __str__(self) -> str:
        return f"{self.message} (HTTP {self.status})"


class AuthError(APIError):
    """The token is missing or unknown, or does not permit this."""


class NotFoundError(APIError):
    """There is no such session, job, process or file."""


class QuotaError(APIError):
    """The tenant is at a limit of its token, which `field` names, such as "max_sessions"."""


class OutputLostError(SandqError):
    """Some of a process's output was dropped before anybody read it."""


def cut_short(error: httpx.TransportError) -> UnavailableError:
    return UnavailableError(f"the download was cut short: {type(error).__name__}: {error}")


def is_problem(response: httpx.Response) -> bool:
    """Whether an error response is sandq's own (problem+json), rather than a proxy's."""
    return str(response.headers.get("content-type", "")).startswith("application/problem+json")


def refusal(response: httpx.Response) -> APIError:
    status, field, code, value = response.status_code, None, None, None
    if not is_problem(response):
        return APIError(f"the answer is not from sandq; check the URL: {response.text[:200]!r}", status)
    problem = response.json()
    message = problem.get("detail", response.reason_phrase)
    for detail in problem.get("errors", [])[:1]:
        field = detail.get("location", "").partition(".")[2] or None
        value = detail.get("value")
        code = value if status != 422 and isinstance(value, str) else None
        if field and detail.get("message", "") not in message:
            message = f"{field}: {detail['message']}"
    if status == 401:
        message = "the server needs a token that it knows: pass token= or set SANDQ_TOKEN"
    if code == "permission_denied":  # a file's, not the token's
        return APIError(message, status, field, code)
    if code == "quota":
        return QuotaError(message, status, field, code)
    error = {401: AuthError, 403: AuthError, 404: NotFoundError}.get(status, APIError)(message, status, field, code)
    error.value = value
    return error
