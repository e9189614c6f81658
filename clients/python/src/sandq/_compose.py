"""Reads the part of a Compose file that one session can honour, and refuses the rest by name."""
from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field
from typing import Any, Mapping

# These change nothing here: every session has an init, and lives until it is closed.
_NO_EFFECT = {"init", "x-default", "x-local", "stop_grace_period"}
_HONOURED = {"image", "working_dir", "user", "environment", "mem_limit", "cpus", "network_mode", "command"}
_VARIABLE = re.compile(r"\$(?:\$|(?P<bare>\w+)|\{(?P<name>\w+)(?:(?P<colon>:)?-(?P<default>[^}$]*))?\}|\{)")
_KEEP_ALIVE = (["tail", "-f", "/dev/null"], ["sleep", "infinity"])


@dataclass(frozen=True)
class Service:
    """What a sample's session is made from. The defaults are the sandbox's own."""

    name: str = "default"
    image: str | None = None
    cwd: str | None = None
    user: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    budget: dict[str, float] = field(default_factory=dict)
    offline: bool = False


def read_service(compose: Mapping[str, Any], metadata: Mapping[str, str]) -> Service:
    _refuse(set(compose) - {"services", "version", "name"})
    if len(compose["services"]) != 1:
        raise ValueError("sandq runs a Compose file with one service; put the others in the sandbox's `services`")
    [(name, written)] = compose["services"].items()
    variables = {**os.environ, **{f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": str(value)
                                  for key, value in metadata.items()}}
    service = _expand(written, variables)
    _refuse(set(service) - _NO_EFFECT - _HONOURED)
    command = service.get("command", _KEEP_ALIVE[0])
    if (shlex.split(command) if isinstance(command, str) else command) not in _KEEP_ALIVE:
        raise ValueError(f"sandq does not run a service's command ({command!r}); start it from the sample's setup")
    if service.get("network_mode", "none") != "none":
        raise ValueError("network_mode can only be none: the sandbox's network_policy decides the rest")
    budget: dict[str, float] = {}
    if "mem_limit" in service:
        budget["memory_bytes"] = _size(service["mem_limit"])
    if "cpus" in service:
        budget["cpu"] = float(service["cpus"])
    return Service(name, service.get("image"), service.get("working_dir"), service.get("user"),
                   _environment(service.get("environment", {})), budget, "network_mode" in service)


def _refuse(keys: set[str]) -> None:
    if unmet := sorted(key for key in keys if not key.startswith("x-")):
        raise ValueError(f"sandq cannot honour the Compose keys {', '.join(unmet)}; "
                         "name a prebuilt image, and set the rest in sandq.yaml")


def _expand(value: Any, variables: Mapping[str, str]) -> Any:
    """Fills in $NAME, ${NAME} and ${NAME:-default}."""
    def replace(match: re.Match[str]) -> str:
        name = match["bare"] or match["name"]
        if match[0] == "$$":
            return "$"
        if match["default"] is not None and not variables.get(name):
            return variables.get(name, match["default"]) if not match["colon"] else match["default"]
        if name not in variables:
            raise ValueError(f"the Compose file's {match[0]!r} has no value, or a form that sandq does not read")
        return variables[name]

    if isinstance(value, str):
        return _VARIABLE.sub(replace, value)
    if isinstance(value, dict):
        return {key: _expand(item, variables) for key, item in value.items()}
    return [_expand(item, variables) for item in value] if isinstance(value, list) else value


def _environment(written: list[str] | dict[str, str | None]) -> dict[str, str]:
    """As in Compose, a name with no value takes its value from this process's environment."""
    if isinstance(written, list):
        written = {name: value if equals else None for name, equals, value in (item.partition("=") for item in written)}
    return {name: os.environ[name] if value is None else value
            for name, value in written.items() if value is not None or name in os.environ}


def _size(written: str | int) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg]?)i?b?", str(written).lower())
    if not match:
        raise ValueError(f"mem_limit: {written!r} is not a size such as 2g")
    return int(float(match[1]) * {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}[match[2]])
