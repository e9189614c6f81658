"""Building images, for both clients."""
from __future__ import annotations

import asyncio
import json
import os
import tarfile
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Callable, Mapping, TypeVar

import httpx

from ._api import API, Operation, Request, given
from ._archive import LocalPath
from ._errors import APIError, SandqError, UnavailableError, refusal

# A build whose connection breaks is asked for again, and goes on from its cached steps.
ATTEMPTS = 3
# The server answers once it is the build's turn, and a step may be silent for long.
TIMEOUT = httpx.Timeout(None, connect=10)
CUT_SHORT = "the connection broke before the build ended"

T = TypeVar("T")


class BuildError(SandqError):
    """The Dockerfile gave no image.

    `kind` is "failed" for a step that failed, "refused" for what is not valid, supported or allowed, and "limit" for a
    limit of the sandbox's or of sandq's. `output` is the end of what the step printed.
    """

    def __init__(self, message: str, kind: str, line: int | None = None, output: str = "") -> None:
        super().__init__(message, kind, line, output)  # so that it can be pickled
        self.message, self.kind, self.line, self.output = message, kind, line, output

    def __str__(self) -> str:
        return f"{self.message}\n{self.output}".rstrip()


@dataclass(frozen=True)
class BuiltImage:
    """`name` is for a job's or a session's `image`. `config` has Env, User, WorkingDir, Entrypoint, Cmd and so on."""
    name: str
    config: dict[str, Any]


def pack(folder: LocalPath, dockerfile: str, into: IO[bytes]) -> None:
    """The server applies .dockerignore. Only the paths that it plainly names are left out here, to save sending."""
    root, ignored = Path(folder), set()
    for listing in (root / f"{dockerfile}.dockerignore", root / ".dockerignore"):
        if listing.is_file():
            lines = [line.strip() for line in listing.read_text("utf-8-sig", "replace").split("\n")]
            if not any(line.startswith("!") for line in lines):
                ignored = {line.strip("/") for line in lines if not set(line) & set("#*?[\\")}
            break
    needed = {".dockerignore", f"{dockerfile}.dockerignore"}
    for path in (Path(dockerfile), Path(os.path.relpath((root / dockerfile).resolve(), root.resolve()))):
        needed.update(str(each) for each in (path, *path.parents))
    left_out = ignored - needed
    with tarfile.open(fileobj=into, mode="w") as archive:
        for child in sorted(root.iterdir()):
            archive.add(child, child.name, filter=lambda member: None if member.name in left_out else member)


class Build:
    """One build, with no I/O. Call `open`, and give its body to `take` until that returns the image."""

    def __init__(self, api: API, context: IO[bytes], options: Mapping[str, Any], args: Mapping[str, str] | None,
                 on_log: Callable[[str], object] | None) -> None:
        params = given({**options, "arg": [f"{name}={value}" for name, value in (args or {}).items()] or None})
        self._request = Request("POST", "/v1/images/build", params, context, "application/x-tar", TIMEOUT,
                                headers={"Accept": "text/event-stream"}, stream=True)
        self._api, self._on_log, self._unread = api, on_log, b""

    def open(self) -> Operation[httpx.Response]:
        self._unread = b""
        try:
            return (yield from self._api.call(self._request))
        except APIError as refused:
            raise explained(refused) from None

    def take(self, data: bytes) -> BuiltImage | None:
        *events, self._unread = (self._unread + data).split(b"\n\n")
        for event in events:
            fields = dict(line.partition(b": ")[::2] for line in event.split(b"\n"))
            name, value = fields.get(b"event"), json.loads(fields.get(b"data", b"null"))
            if name == b"log" and self._on_log:
                self._on_log(value["text"])
            elif name == b"image":
                return BuiltImage(value["name"], value["config"])
            elif name == b"error":
                headers = {"content-type": "application/problem+json"}
                raise explained(refusal(httpx.Response(value["status"], headers=headers, json=value)))
        return None


def explained(refused: APIError) -> SandqError:
    if isinstance(why := refused.value, dict) and "kind" in why:
        return BuildError(refused.message, why["kind"], why.get("line"), why.get("output", ""))
    return UnavailableError(str(refused)) if refused.status == 503 else refused


def _options(sandbox: str | None, tag: str | None, dockerfile: str | None, target: str | None,
             no_cache: bool) -> dict[str, Any]:
    return {"sandbox": sandbox, "tag": tag, "dockerfile": dockerfile, "target": target, "no_cache": no_cache or None}


def _config(api: API, image: str, sandbox: str | None) -> Operation[dict[str, Any]]:
    answer = yield from api.ask(Request("GET", "/v1/images/config", given({"image": image, "sandbox": sandbox})))
    return dict(answer["config"])


def _tags(api: API) -> Operation[dict[str, str]]:
    answer = yield from api.ask(Request("GET", "/v1/images/tags"))
    return {tag["tag"]: tag["image"] for tag in answer["tags"]}


def _delete(api: API, tag: str) -> Operation[None]:
    yield from api.call(Request("DELETE", "/v1/images/tags", {"tag": tag}))


class Builds:
    """The part of `Client` that builds images."""

    _api: API

    def _drive(self, operation: Operation[T]) -> T:
        raise NotImplementedError

    def build_image(self, folder: LocalPath, *, sandbox: str | None = None, tag: str | None = None,
                    dockerfile: str | None = None, target: str | None = None, args: Mapping[str, str] | None = None,
                    no_cache: bool = False, on_log: Callable[[str], object] | None = None) -> BuiltImage:
        """Builds a folder's Dockerfile in a machine's sandbox, or raises `BuildError`. Steps are cached.

        `dockerfile` is a path inside the folder. With a `tag`, the image is kept until it is deleted.
        """
        with tempfile.TemporaryFile() as context:
            pack(folder, dockerfile or "Dockerfile", context)
            build = Build(self._api, context, _options(sandbox, tag, dockerfile, target, no_cache), args, on_log)
            for _ in range(ATTEMPTS):
                response = self._drive(build.open())
                try:
                    with suppress(httpx.TransportError):
                        for data in response.iter_bytes():
                            if image := build.take(data):
                                return image
                finally:
                    response.close()
        raise UnavailableError(CUT_SHORT)

    def image_config(self, image: str, sandbox: str | None = None) -> dict[str, Any]:
        """Returns an allowed or built image's Env, User, WorkingDir, Entrypoint, Cmd and so on."""
        return self._drive(_config(self._api, image, sandbox))

    def tags(self) -> dict[str, str]:
        """Returns the tenant's tags, each with the built image that it names."""
        return self._drive(_tags(self._api))

    def delete_image(self, tag: str) -> None:
        """Deletes a tag and its image. Sessions that started from it go on."""
        self._drive(_delete(self._api, tag))


class AsyncBuilds:
    """The part of `AsyncClient` that builds images."""

    _api: API

    async def _drive(self, operation: Operation[T]) -> T:
        raise NotImplementedError

    async def build_image(self, folder: LocalPath, *, sandbox: str | None = None, tag: str | None = None,
                          dockerfile: str | None = None, target: str | None = None,
                          args: Mapping[str, str] | None = None, no_cache: bool = False,
                          on_log: Callable[[str], object] | None = None) -> BuiltImage:
        with tempfile.TemporaryFile() as context:
            await asyncio.to_thread(pack, folder, dockerfile or "Dockerfile", context)
            build = Build(self._api, context, _options(sandbox, tag, dockerfile, target, no_cache), args, on_log)
            for _ in range(ATTEMPTS):
                response = await self._drive(build.open())
                try:
                    with suppress(httpx.TransportError):
                        async for data in response.aiter_bytes():
                            if image := build.take(data):
                                return image
                finally:
                    await response.aclose()
        raise UnavailableError(CUT_SHORT)

    async def image_config(self, image: str, sandbox: str | None = None) -> dict[str, Any]:
        return await self._drive(_config(self._api, image, sandbox))

    async def tags(self) -> dict[str, str]:
        return await self._drive(_tags(self._api))

    async def delete_image(self, tag: str) -> None:
        await self._drive(_delete(self._api, tag))
