"""What the tenant has used, for both clients."""
from __future__ import annotations

from dataclasses import dataclass, field, replace

from ._api import API, Operation, Request
from ._results import known


@dataclass(frozen=True)
class DayUsage:
    """One day of UTC."""

    date: str = ""
    jobs: int = 0
    cpu_seconds: float = 0
    memory_byte_seconds: float = 0


@dataclass(frozen=True)
class TenantUsage:
    """What the tenant has used from the day `since` on, and what it holds now.

    `stored` splits `stored_bytes` by kind, and may be too low if `incomplete`. `limits` are those that the token sets.
    """

    tenant: str = ""
    since: str = ""
    jobs: int = 0
    cpu_seconds: float = 0
    memory_byte_seconds: float = 0
    sessions: int = 0
    stored_bytes: int = 0
    stored: dict[str, int] = field(default_factory=dict)
    incomplete: bool = False
    limits: dict[str, int] = field(default_factory=dict)
    days: list[DayUsage] = field(default_factory=list)


def usage(api: API, days: int) -> Operation[TenantUsage]:
    answer = yield from api.ask(Request("GET", "/v1/usage", {"days": str(days)}))
    return replace(known(TenantUsage, answer), days=[known(DayUsage, day) for day in answer["days"]])
