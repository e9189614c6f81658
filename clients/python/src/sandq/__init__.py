"""Run untrusted code through a sandq server (`sandq serve`)."""
from . import rewards
from ._async import AsyncClient
from ._async_handles import AsyncJob, AsyncProcess, AsyncSession
from ._build import BuildError, BuiltImage
from ._errors import APIError, AuthError, NotFoundError, OutputLostError, QuotaError, SandqError, UnavailableError
from ._records import Chunk, Entry, ImageStatus, Lease, Network, Output, Port, ProcessInfo, SessionInfo, Snapshot
from ._results import CaseResult, CellError, Compilation, Outcome, Placement, Result, Timing, Usage
from ._score import Score
from ._sync import Client
from ._sync_handles import Job, Process, Session
from ._usage import DayUsage, TenantUsage

__all__ = [
    "APIError", "AsyncClient", "AsyncJob", "AsyncProcess", "AsyncSession", "AuthError", "BuildError", "BuiltImage",
    "CaseResult", "CellError", "Chunk", "Client", "Compilation", "DayUsage", "Entry", "ImageStatus", "Job", "Lease",
    "Network", "NotFoundError", "Outcome", "Output", "OutputLostError", "Placement", "Port", "Process", "ProcessInfo",
    "QuotaError", "Result", "SandqError", "Score", "Session", "SessionInfo", "Snapshot", "TenantUsage", "Timing",
    "UnavailableError", "Usage", "rewards",
]
