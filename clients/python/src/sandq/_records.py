"""What the server says of sessions, ports, processes, files, snapshots and images. Times are RFC 3339 text."""
from __future__ import annotations

from base64 import b64decode
from dataclasses import dataclass, field
from typing import Any, Mapping

from ._results import known


@dataclass(frozen=True)
class Chunk:
    """A piece of output. `stream` is "stdout" or "stderr"; a job's "restart" means a retry: discard earlier output."""

    stream: str
    data: bytes = b""

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


@dataclass(frozen=True)
class Lease:
    created: str = ""
    expires: str | None = None
    image: str = ""
    snapshot: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    budget: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SessionInfo:
    """`state` is "starting", "running", "paused", "saved" until it is next used, or "away" while it has no worker.

    With no `lease`, it can be evicted.
    """

    name: str = ""
    agent: str = ""
    user: str = ""
    sandbox: str = ""
    state: str = ""
    worker: str = ""
    lease: Lease | None = None
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Network:
    """What a session may reach. `policy` is "none", "allowlist" or "unrestricted"."""

    policy: str = ""
    allowed_hosts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Port:
    """A port of a session, for as long as the session lasts. A browser opens `link`; a program sends `headers`."""

    port: int = 0
    url: str = ""
    token: str = field(default="", repr=False)
    link: str = field(default="", repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {"Sandq-Port-Token": self.token}


@dataclass(frozen=True)
class Snapshot:
    """`state` is "ready", or "saving" while it is being taken; deleting it then cancels it."""

    id: str = ""
    sandbox: str = ""
    bytes: int = 0
    created: str = ""
    expires: str = ""
    state: str = "ready"


@dataclass(frozen=True)
class ProcessInfo:
    """`exit_code` is None while it runs, and after a `signal`."""

    id: str = ""
    pid: int = 0
    command: list[str] = field(default_factory=list)
    cwd: str = ""
    user: str = ""
    terminal: bool = False
    started: str = ""
    running: bool = False
    exit_code: int | None = None
    signal: str | None = None
    timed_out: bool = False
    out_of_memory: bool = False
    out_of_disk: bool = False
    output_bytes: int = 0


@dataclass(frozen=True)
class Output:
    """One page of a process's output. Read on from `next` until `done`; `skipped` bytes were no longer kept."""

    chunks: list[Chunk]
    next: int
    skipped: int
    done: bool
    process: ProcessInfo

    @property
    def text(self) -> str:
        """Both streams, in order."""
        return b"".join(chunk.data for chunk in self.chunks).decode(errors="replace")


@dataclass(frozen=True)
class Entry:
    """`type` is "file", "folder", "link" or "other"; a link has a `target`."""

    name: str = ""
    path: str = ""
    type: str = ""
    size: int = 0
    mode: int = 0
    owner: str = ""
    group: str = ""
    modified: str = ""
    target: str | None = None


@dataclass(frozen=True)
class ImageStatus:
    """One image on one worker. `state` is "queued", "pulling", "rate_limited", "ready" or "failed"."""

    image: str = ""
    worker: str = ""
    state: str = ""
    error: str | None = None
    bytes: int = 0


def read_chunk(stream: str, raw: Mapping[str, Any]) -> Chunk:
    return Chunk(stream, b64decode(raw["base64"]) if raw.get("base64") else raw.get("text", "").encode())


def read_session(raw: Mapping[str, Any]) -> SessionInfo:
    identity = raw.get("identity", {})
    lease = known(Lease, raw["lease"]) if raw.get("lease") else None
    return known(SessionInfo, {**raw, **identity, "name": identity.get("session", ""), "lease": lease, "raw": raw})
