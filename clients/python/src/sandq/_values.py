"""A function's arguments and results, to and from JSON. Types that JSON lacks are tagged: {"$set": [1]}."""
from __future__ import annotations

import math
from typing import Any, Callable, Mapping

_READERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple, "$set": set, "$frozenset": frozenset, "$dict": dict, "$float": float, "$bytes": bytes.fromhex,
    "$complex": lambda parts: complex(*parts), "$str": lambda text: bytes.fromhex(text).decode(errors="surrogatepass"),
}


def write_case(case: Any) -> Any:
    """Leaves what is not a case as it is, for the server to refuse."""
    if not isinstance(case, Mapping):
        return case
    wire = dict(case)
    for name in ("args", "also_accepted"):
        if isinstance(wire.get(name), (list, tuple)):
            wire[name] = [write_value(value) for value in wire[name]]
    if "expected" in wire:
        wire["expected"] = write_value(wire["expected"])
    return wire


def write_value(value: Any) -> Any:
    if isinstance(value, list):
        return [write_value(item) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": write_value(list(value))}
    if isinstance(value, (set, frozenset)):  # sorted, so that a job is the same in every process
        return {"$set" if isinstance(value, set) else "$frozenset": sorted(write_value(list(value)), key=repr)}
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: write_value(item) for key, item in value.items()}
        return {"$dict": [write_value(list(pair)) for pair in value.items()]}
    if isinstance(value, (bytes, bytearray)):
        return {"$bytes": value.hex()}
    if isinstance(value, complex):
        return {"$complex": write_value([value.real, value.imag])}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return value


def read_value(wire: Any) -> Any:
    """A value that Python cannot build, such as a set of objects, keeps its JSON form."""
    try:
        return _read(wire)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return wire


def _read(wire: Any) -> Any:
    if isinstance(wire, list):
        return [_read(item) for item in wire]
    if not isinstance(wire, dict):
        return wire
    members = {key: _read(item) for key, item in wire.items()}
    tag = next(iter(members)) if len(members) == 1 else ""
    return _READERS[tag](members[tag]) if tag in _READERS else members
