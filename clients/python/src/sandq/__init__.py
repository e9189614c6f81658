"""Run untrusted code through a sandq server (`enqueue serve`)."""
from ._async import AsyncClient, AsyncSession
from ._errors import APIError, AuthError, NotFoundError, SandqError, UnavailableError
from ._results import CaseResult, Compilation, Outcome, Placement, Result, Timing, Usage
from ._sync import Client, Session

__all__ = [
    "APIError", "AsyncClient", "AsyncSession", "AuthError", "CaseResult", "Client", "Compilation", "NotFoundError",
    "Outcome", "Placement", "Result", "SandqError", "Session", "Timing", "UnavailableError", "Usage",
]
