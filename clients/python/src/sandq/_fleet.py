"""Listing sessions, and managing snapshots and images, for both clients."""
from __future__ import annotations

from dataclasses import replace
from typing import Iterable, Mapping

from ._api import API, Operation, Request, as_json, segment
from ._records import ImageStatus, SessionInfo, Snapshot, read_session
from ._results import known

MOST_IMAGES = 1000
POLL_PAUSE = 0.5
SETTLED = ("ready", "failed")
GONE = "it was removed to stay within --image-disk, or the worker has gone"


def sessions(api: API, labels: Mapping[str, str] | None) -> Operation[list[SessionInfo]]:
    wanted = [f"{name}={value}" for name, value in (labels or {}).items()]
    answer = yield from api.ask(Request("GET", "/v1/sessions", {"label": wanted} if wanted else {}))
    return [read_session(session) for session in answer["sessions"] or ()]


def snapshots(api: API) -> Operation[list[Snapshot]]:
    answer = yield from api.ask(Request("GET", "/v1/snapshots"))
    return [known(Snapshot, snapshot) for snapshot in answer["snapshots"]]


def delete_snapshot(api: API, snapshot: Snapshot | str) -> Operation[None]:
    yield from api.call(Request("DELETE", "/v1/snapshots/" + segment(getattr(snapshot, "id", str(snapshot)))))


def images(api: API, sandbox: str, pause: float = 0) -> Operation[list[ImageStatus]]:
    answer = yield from api.ask(Request("GET", "/v1/images", {"sandbox": sandbox}, pause=pause))
    return [known(ImageStatus, status) for status in answer["images"]]


def pull(api: API, names: Iterable[str], sandbox: str, wait: bool) -> Operation[list[ImageStatus]]:
    names = [names] if isinstance(names, str) else list(names)
    statuses: dict[tuple[str, str], ImageStatus] = {}
    for start in range(0, len(names), MOST_IMAGES):
        body = as_json({"images": names[start:start + MOST_IMAGES]})
        answer = yield from api.ask(Request("POST", "/v1/images/pull", {"sandbox": sandbox}, body))
        wanted = set(answer["names"])
        statuses.update(_by_place(known(ImageStatus, each) for each in answer["images"] if each["image"] in wanted))
    while wait and any(status.state not in SETTLED for status in statuses.values()):
        latest = _by_place((yield from images(api, sandbox, POLL_PAUSE)))
        for place, status in statuses.items():
            if status.state != "failed":
                statuses[place] = latest.get(place) or replace(status, state="failed", error=GONE)
    return list(statuses.values())


def _by_place(statuses: Iterable[ImageStatus]) -> dict[tuple[str, str], ImageStatus]:
    return {(status.image, status.worker): status for status in statuses}
