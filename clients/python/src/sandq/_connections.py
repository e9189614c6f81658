"""A client's connections, which belong to one process."""
from __future__ import annotations

import os
from typing import Any, Generic, TypeVar

import httpx

HTTP = TypeVar("HTTP", httpx.Client, httpx.AsyncClient)


class Connections(Generic[HTTP]):
    """Gives each process its own connections. If a fork shared one, parent and child would mix up responses."""

    def __init__(self, kind: type[HTTP], options: dict[str, Any]) -> None:
        self._kind: type[HTTP] = kind
        self._options = options
        self._owned: tuple[int, HTTP] = (os.getpid(), kind(**options))

    @property
    def http(self) -> HTTP:
        # The parent's are dropped, not closed: another of its threads may have held their lock at the fork.
        if self._owned[0] != os.getpid():
            self._owned = (os.getpid(), self._kind(**self._options))
        return self._owned[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Connections, (self._kind, self._options)
