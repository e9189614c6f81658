"""Results. Fields that a newer server adds appear only in `Result.raw`."""
from __future__ import annotations

from base64 import b64decode
from dataclasses import dataclass, field
from typing import Any, Mapping, TypeVar

from ._values import read_value

T = TypeVar("T")

_VERDICTS = {
    "succeeded", "failed", "compile_failed", "timed_out", "out_of_memory", "out_of_disk", "output_limit_exceeded",
}


@dataclass(frozen=True)
class Timing:
    queue_ms: float = 0
    startup_ms: float = 0
    run_ms: float = 0


@dataclass(frozen=True)
class Usage:
    cpu_ms: float = 0
    max_rss_bytes: int = 0


@dataclass(frozen=True)
class Placement:
    """Where a job ran. In a session, `reused` is false when earlier state is gone.

    `restored` means that the session started again from its saved files, without its processes and variables.
    """

    name: str = ""
    worker: str = ""
    container: str = ""
    image: str = ""
    reused: bool = False
    restored: bool = False


@dataclass(frozen=True)
class Outcome:
    """How one process ended. The `_bytes` fields are exact even where the output is not UTF-8."""

    status: str = ""
    exit_code: int | None = None
    signal: str | None = None
    stdout: str = ""
    stderr: str = ""
    stdout_bytes: bytes = field(default=b"", repr=False)
    stderr_bytes: bytes = field(default=b"", repr=False)
    truncated: bool = False


@dataclass(frozen=True)
class Compilation(Outcome):
    """With `cached`, another job's compilation was used, and the times are zero."""

    run_ms: float = 0
    cpu_ms: float = 0
    cached: bool = False


@dataclass(frozen=True)
class CaseResult(Outcome):
    """One test case's verdict. Only a case that did not pass keeps its output.

    `value` is what a function returned, if `has_value`. `message` and `score` are a checker's. A test of
    `test_code` has a `name`, and in `got` the repr of the value that its failed assert got.
    """

    passed: bool = False
    run_ms: float = 0
    cpu_ms: float = 0
    max_rss_bytes: int = 0
    value: Any = None
    has_value: bool = False
    message: str = ""
    score: float | None = None
    name: str = ""
    got: str = ""


@dataclass(frozen=True)
class CellError:
    """The exception that ended a stateful job: its class's name, its text, and its traceback."""

    name: str = ""
    value: str = ""
    traceback: str = ""


@dataclass(frozen=True)
class Result(Outcome):
    """The one final answer to a job."""

    id: str = ""
    started: bool = False
    error: str | None = None
    error_field: str | None = None
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    compile: Compilation | None = None
    tests: list[CaseResult] = field(default_factory=list, repr=False)
    passed: bool | None = None
    value: str | None = None
    figures: list[bytes] = field(default_factory=list, repr=False)
    state_lost: bool = False
    denials: list[dict[str, str]] = field(default_factory=list)
    timing: Timing = Timing()
    usage: Usage = Usage()
    sandbox: Placement = Placement()
    attempt: int = 1
    metadata: Any = None
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False)
    value_formats: dict[str, str] = field(default_factory=dict, repr=False)
    displays: list[dict[str, str]] = field(default_factory=list, repr=False)
    exception: CellError | None = None
    execution_count: int = 0
    isolated: bool | None = None

    @property
    def ok(self) -> bool:
        """The program exited with 0 and, if it had tests, passed them all."""
        return self.status == "succeeded" and self.passed is not False

    @property
    def is_verdict(self) -> bool:
        """The status is the program's own. If not, the result says nothing about the program."""
        return self.status in _VERDICTS


def read_result(raw: Mapping[str, Any]) -> Result:
    files = {path: text.encode() for path, text in raw.get("files", {}).items()}
    files.update((path, b64decode(data)) for path, data in raw.get("files_base64", {}).items())
    return _outcome(
        Result, raw, raw=raw, files=files,
        compile=_outcome(Compilation, raw["compile"]) if raw.get("compile") else None,
        tests=[_outcome(CaseResult, case, value=read_value(case.get("value")), has_value="value" in case)
               for case in raw.get("tests", [])],
        figures=[b64decode(figure) for figure in raw.get("figures", [])],
        exception=known(CellError, raw["exception"]) if raw.get("exception") else None,
        timing=known(Timing, raw.get("timing", {})),
        usage=known(Usage, raw.get("usage", {})),
        sandbox=known(Placement, raw.get("sandbox", {})),
    )


def _outcome(kind: type[T], source: Mapping[str, Any], /, **parts: Any) -> T:
    for stream in ("stdout", "stderr"):
        exact = source.get(f"{stream}_base64")
        parts[f"{stream}_bytes"] = b64decode(exact) if exact else source.get(stream, "").encode()
    return known(kind, {**source, **parts})


def known(kind: type[T], values: Mapping[str, Any]) -> T:
    return kind(**{name: values[name] for name in getattr(kind, "__dataclass_fields__") if name in values})
