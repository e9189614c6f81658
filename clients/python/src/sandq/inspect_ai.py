"""The sandbox provider "sandq" for inspect_ai: each sample gets a leased session. Install it as sandq[inspect].

A fault of the fleet is raised as a SandqError, which makes the sample an error. It is not a SandboxUnavailableError,
because inspect shows that to the model, and then scores the sample.
"""
from __future__ import annotations

import asyncio
import errno
import os
import signal
from contextlib import contextmanager, suppress
from typing import Any, Iterator

from inspect_ai.util import (
    ComposeConfig, ExecResult, OutputLimitExceededError, SandboxEnvironment, SandboxEnvironmentLimits,
    is_compose_yaml, parse_compose_yaml, sandboxenv,
)

from ._async import AsyncClient
from ._async_handles import AsyncSession
from ._compose import Service, read_service
from ._errors import APIError, SandqError

# A running evaluation keeps renewing its lease, so this is how long a session outlives a crashed one.
LEASE_SECONDS = 600
_LABEL = "inspect.task"
_FILE_ERRORS = {"not_found": errno.ENOENT, "permission_denied": errno.EACCES, "is_folder": errno.EISDIR,
                "not_folder": errno.ENOTDIR, "no_space": errno.ENOSPC}


@sandboxenv(name="sandq")
class SandqEnvironment(SandboxEnvironment):
    """One sample's session. SANDQ_URL and SANDQ_TOKEN name the server, and SANDQ_INSPECT_SANDBOX the sandbox."""

    def __init__(self, client: AsyncClient, session: AsyncSession, service: Service) -> None:
        super().__init__()
        self._client, self._session, self._service = client, session, service
        self._renewing = asyncio.ensure_future(self._renew())

    @classmethod
    def config_files(cls) -> list[str]:
        """A Dockerfile is listed so that it is refused: ignoring it would run the task in another image."""
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    async def sample_init(cls, task_name: str, config: Any, metadata: dict[str, str]) -> dict[str, SandboxEnvironment]:
        service, client = _service_of(config, metadata), AsyncClient()
        try:
            session = await client.create_session(
                sandbox=_sandbox(), image=service.image, env=service.env, budget=service.budget or None,
                labels={_LABEL: task_name}, lifetime_seconds=LEASE_SECONDS)
        except BaseException:
            await client.close()
            raise
        environment = cls(client, session, service)
        try:
            await environment._prepare()
        except BaseException:
            await environment._close()
            raise
        return {service.name: environment}

    @classmethod
    async def sample_cleanup(cls, task_name: str, config: Any, environments: dict[str, SandboxEnvironment],
                             interrupted: bool) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._close()

    async def exec(self, cmd: list[str], input: str | bytes | None = None, cwd: str | None = None,
                   env: dict[str, str] | None = None, user: str | None = None, timeout: int | None = None,
                   timeout_retry: bool = True, concurrency: bool = True) -> ExecResult[str]:
        try:
            process = await self._session.start(
                cmd, cwd=self._path(cwd) if cwd else self._service.cwd, user=user or self._service.user, env=env,
                stdin=input is not None, timeout_seconds=timeout)
        except APIError as error:
            return _not_started(cmd, error)
        feeding = asyncio.ensure_future(_feed(process, input))
        reading = asyncio.ensure_future(_read(process))
        try:
            _, (stdout, stderr) = await asyncio.gather(feeding, reading)
            ended = await process.wait()
        except BaseException:
            feeding.cancel()
            reading.cancel()
            with suppress(SandqError):
                await asyncio.shield(process.kill())
            raise
        if ended.timed_out:
            raise TimeoutError(f"the command ran for more than {timeout} seconds")
        code = 128 + _signal_number(ended.signal) if ended.exit_code is None else ended.exit_code
        return ExecResult(code == 0, code, stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes) -> None:
        with _file_errors(file):
            data = contents.encode() if isinstance(contents, str) else contents
            await self._session.upload(self._path(file), data, user=self._service.user)

    async def read_file(self, file: str, text: bool = True) -> Any:
        path, user, most = self._path(file), self._service.user, SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _file_errors(file):
            entry = await self._session.stat(path, user=user)
            # The size of a link says nothing of its target, so the length is checked too.
            too_large = entry.type == "file" and entry.size > most
            data = b"" if too_large else await self._session.download(path, user=user)
        if too_large or len(data) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data

    def _path(self, path: str) -> str:
        return path if path.startswith("/") else f"{self._folder.rstrip('/')}/{path}"

    async def _prepare(self) -> None:
        if self._service.offline:  # a job is rejected if the sandbox has another policy than it names
            check = await self._session.run(command=["true"], network_policy="none")
            if not check.is_verdict:
                raise ValueError(f"network_mode none: {check.error}")
        if self._service.cwd:
            await self._session.run(command=["mkdir", "-p", "--", self._service.cwd], user="0")
        self._folder: str = (await self._session.stat(self._service.cwd or ".")).path

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 5)
            with suppress(SandqError):  # if the session has gone, the next call says so
                await self._session.extend(LEASE_SECONDS)

    async def _close(self) -> None:
        self._renewing.cancel()
        try:
            await self._session.close()
        finally:
            await self._client.close()


def _sandbox() -> str:
    return os.environ.get("SANDQ_INSPECT_SANDBOX") or "default"


def _service_of(config: Any, metadata: dict[str, str]) -> Service:
    if config is None:
        return Service()
    if isinstance(config, str) and is_compose_yaml(config):
        config = parse_compose_yaml(config)
    if not isinstance(config, ComposeConfig):
        raise ValueError(f"sandq does not build images or read {config!r}; name a prebuilt image in a compose.yaml")
    return read_service(config.model_dump(exclude_none=True, by_alias=True), metadata)


async def _feed(process: Any, data: str | bytes | None) -> None:
    if data is None:
        return
    try:
        await process.write(data.encode() if isinstance(data, str) else data)
        await process.close_stdin()
    except APIError as error:
        if error.code != "ended":  # a command need not read all its input
            raise


async def _read(process: Any) -> tuple[str, str]:
    """Keeps the end of each stream, as inspect's own Docker provider does."""
    most, streams = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, {"stdout": bytearray(), "stderr": bytearray()}
    async for chunk in process.follow():
        kept = streams[chunk.stream]
        kept += chunk.data
        del kept[:-most]
    return streams["stdout"].decode(errors="replace"), streams["stderr"].decode(errors="replace")


def _not_started(cmd: list[str], error: APIError) -> ExecResult[str]:
    """A missing program, folder or user is the command's own failure."""
    if error.field == "command" and error.message.endswith("permission denied"):
        raise PermissionError(errno.EACCES, error.message, cmd[0]) from error
    if error.field not in ("command", "cwd", "user"):
        raise error
    return ExecResult(False, 127 if error.field == "command" else 126, "", error.message + "\n")


def _signal_number(name: str | None) -> int:
    return int(getattr(signal, name or "", 0))


@contextmanager
def _file_errors(file: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        if number := _FILE_ERRORS.get(error.code or ""):
            raise OSError(number, os.strerror(number), file) from error
        raise
