"""A Compose project as a leased session, for the frameworks' adapters. The server reads the Compose file."""
from __future__ import annotations

import asyncio
import os
import re
import shutil
import signal
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

from ._api import Request, as_json
from ._async import AsyncClient
from ._async_handles import AsyncProcess, AsyncSession
from ._errors import APIError, SandqError
from ._records import ProcessInfo

# The lease is renewed for as long as its process runs, so this is how long a session outlives one that crashed.
LEASE_SECONDS = 600
# Only the variables that a file names are sent: those after a dollar, and those listed with no value.
_VARIABLE = re.compile(r"""\$\{?(\w+)|^\s*(?:- *["']?(\w+)["']?|(\w+):)\s*$|"(\w+)"(?:: null|[],])""", re.MULTILINE)
_NEVER_SENT = ("SANDQ_TOKEN", "SANDQ_REDIS")
_LARGEST_ENV_FILE = 64 << 10


@dataclass(frozen=True)
class Ended:
    """A command that has ended. `code` is as a shell gives it."""
    code: int
    stdout: str
    stderr: str
    process: ProcessInfo


@dataclass(frozen=True)
class Machine:
    """Where a service's commands run. None means the image's."""
    session: AsyncSession
    user: str | None = None
    cwd: str | None = None

    async def execute(self, command: Sequence[str], *, cwd: str | None, user: str | None,
                      env: Mapping[str, str] | None, timeout: float | None, most: int,
                      input: str | bytes | None = None) -> Ended:
        """Keeps the last `most` bytes of each stream."""
        process = await self.session.start(command, cwd=cwd or self.cwd, user=user or self.user, env=env,
                                           stdin=input is not None, timeout_seconds=timeout)
        feeding, reading = asyncio.ensure_future(_feed(process, input)), asyncio.ensure_future(_read(process, most))
        try:
            _, (stdout, stderr) = await asyncio.gather(feeding, reading)
            ended = await process.wait()
        except BaseException:
            feeding.cancel()
            reading.cancel()
            with suppress(SandqError):
                await asyncio.shield(process.kill())
            raise
        code = 128 + int(getattr(signal, ended.signal or "", 0)) if ended.exit_code is None else ended.exit_code
        return Ended(code, stdout, stderr, ended)


class Project:
    """A session and its services. Call `close` even if `start` fails."""

    def __init__(self, sandbox: str) -> None:
        self.client, self.sandbox = AsyncClient(), sandbox
        self.machines: dict[str, Machine] = {}  # the session's own is the first
        self._session: AsyncSession | None = None
        self._renewing: asyncio.Future[None] | None = None

    @property
    def main(self) -> Machine:
        return next(iter(self.machines.values()))

    async def plan(self, folder: Path, text: str, variables: Mapping[str, str],
                   harbor: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Raises ValueError for a file that a session cannot honour."""
        known = {**os.environ, **variables}
        names = {"".join(groups) for groups in _VARIABLE.findall(text)}.difference(_NEVER_SENT)
        env_files = {file.name: file.read_text("utf-8-sig", "replace") for file in folder.glob("*env*")
                     if file.is_file() and not file.is_symlink() and file.stat().st_size <= _LARGEST_ENV_FILE
                     and (file.name == ".env" or file.name in text)}
        body = as_json({"file": text, "variables": {name: known[name] for name in names if name in known},
                        "env_files": env_files, "harbor": harbor})
        try:
            return await self.client._drive(self.client._api.ask(Request("POST", "/v1/compose", content=body)))
        except APIError as error:
            if error.status == 422:
                raise ValueError(f"the Compose file: {error.message.removeprefix('file: ')}") from None
            raise

    async def start(self, folder: Path, plan: Mapping[str, Any], *, labels: Mapping[str, str],
                    env: Mapping[str, str] | None = None, budget: Mapping[str, Any] | None = None,
                    network: Mapping[str, Any] | None = None) -> None:
        """Builds the images, and returns once every service is ready. The file's own settings take precedence."""
        services: list[dict[str, Any]] = [
            {**machine["service"], "image": await self._image(folder, machine)} for machine in plan["machines"]]
        main = next(service for service in services if service.get("main"))
        settings: dict[str, Any] = {
            "image": main.pop("image") or None, "env": {**(env or {}), **main.pop("environment", {})},
            "budget": {**(budget or {}), **main.pop("budget", {})} or None,
            "network": {"policy": "none"} if plan["offline"] else network,
        }
        await self._create(services, {**settings, "labels": labels})
        assert self._session
        for service in sorted(services, key=lambda service: service is not main):
            session = self._session if service is main else self._session.service(service["name"])
            self.machines[service["name"]] = Machine(session, service.get("user"), service.get("cwd"))

    async def start_plain(self, labels: Mapping[str, str]) -> None:
        """Starts the sandbox's own image."""
        await self._create([], {"labels": labels})
        assert self._session
        self.machines["default"] = Machine(self._session)

    async def close(self) -> None:
        if self._renewing:
            self._renewing.cancel()
        session, self._session = self._session, None
        try:
            if session:
                await session.close()
        finally:
            await self.client.close()

    async def _create(self, services: list[dict[str, Any]], settings: Mapping[str, Any]) -> None:
        try:
            session = await self.client.create_session(
                sandbox=self.sandbox, lifetime_seconds=LEASE_SECONDS, services=services or None, **settings)
        except APIError as error:
            # Only a machine runs an image's own command, and a lone service that asks for no other can do without.
            lone = len(services) == 1 and not services[0].keys() & {"entrypoint", "readiness"}
            if error.field != "services" or not lone or not _is_idle(services[0].get("command")):
                raise
            return await self._create([], settings)
        self._session, self._renewing = session, asyncio.ensure_future(_renew(session))

    async def _image(self, folder: Path, machine: Mapping[str, Any]) -> str:
        image: str = machine["service"].get("image", "")
        for build in machine.get("builds", ()):
            context, dockerfile = folder / build["context"], build.get("dockerfile")
            with tempfile.TemporaryDirectory() as scratch:
                if "inline" in build:
                    left_out = shutil.ignore_patterns(".dockerignore") if build.get("on_top") else None
                    await asyncio.to_thread(shutil.copytree, context, scratch, True, left_out, dirs_exist_ok=True)
                    context, dockerfile = Path(scratch), ".sandq.Dockerfile"
                    (context / dockerfile).write_text(build["inline"], "utf-8")
                built = await self.client.build_image(
                    context, sandbox=self.sandbox, dockerfile=dockerfile, target=build.get("target"),
                    args={"BASE": image} if build.get("on_top") else build.get("args"))
            image = built.name
        return image


def _is_idle(command: list[str] | None) -> bool:
    return command in (None, ["tail", "-f", "/dev/null"], ["sleep", "infinity"])


async def _renew(session: AsyncSession) -> None:
    while True:
        await asyncio.sleep(LEASE_SECONDS / 5)
        with suppress(SandqError):  # if the session has gone, the next call says so
            await session.extend(LEASE_SECONDS)


async def _feed(process: AsyncProcess, data: str | bytes | None) -> None:
    if data is None:
        return
    try:
        await process.write(data)
        await process.close_stdin()
    except APIError as error:
        if error.code != "ended":  # a command need not read all its input
            raise


async def _read(process: AsyncProcess, most: int) -> tuple[str, str]:
    streams = {"stdout": bytearray(), "stderr": bytearray()}
    async for chunk in process.follow():
        kept = streams[chunk.stream]
        kept += chunk.data
        del kept[:-most]
    return streams["stdout"].decode(errors="replace"), streams["stderr"].decode(errors="replace")
