"""The sandbox provider "sandq" for inspect_ai: each sample gets a leased session. Install it as sandq[inspect].

A fault of the fleet is raised as a SandqError, which makes the sample an error. It is not a SandboxUnavailableError,
because inspect shows that to the model, and then scores the sample.
"""
from __future__ import annotations

import errno
import json
import os
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from inspect_ai.util import (
    ComposeConfig, ExecResult, OutputLimitExceededError, SandboxEnvironment, SandboxEnvironmentLimits, sandboxenv,
)

from ._errors import APIError
from ._machines import Machine, Project

_LABEL = "inspect.task"
_FILE_ERRORS = {"not_found": errno.ENOENT, "permission_denied": errno.EACCES, "is_folder": errno.EISDIR,
                "not_folder": errno.ENOTDIR, "no_space": errno.ENOSPC}


@sandboxenv(name="sandq")
class SandqEnvironment(SandboxEnvironment):
    """One service of a sample. SANDQ_URL and SANDQ_TOKEN name the server, and SANDQ_INSPECT_SANDBOX the sandbox."""

    def __init__(self, project: Project, machine: Machine, folder: str) -> None:
        super().__init__()
        self._project, self._machine, self._folder = project, machine, folder

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    async def sample_init(cls, task_name: str, config: Any, metadata: dict[str, str]) -> dict[str, SandboxEnvironment]:
        project, labels = Project(os.environ.get("SANDQ_INSPECT_SANDBOX") or "default"), {_LABEL: task_name}
        variables = {f"SAMPLE_METADATA_{key.replace(' ', '_').upper()}": str(value) for key, value in metadata.items()}
        try:
            if config is None:
                await project.start_plain(labels)
            else:
                folder, text = _compose_file(config)
                await project.start(folder, await project.plan(folder, text, variables), labels=labels)
            return {name: cls(project, each, await _folder_of(each)) for name, each in project.machines.items()}
        except BaseException:
            await project.close()
            raise

    @classmethod
    async def sample_cleanup(cls, task_name: str, config: Any, environments: dict[str, SandboxEnvironment],
                             interrupted: bool) -> None:
        for project in {environment.as_type(cls)._project for environment in environments.values()}:
            await project.close()

    async def exec(self, cmd: list[str], input: str | bytes | None = None, cwd: str | None = None,
                   env: dict[str, str] | None = None, user: str | None = None, timeout: int | None = None,
                   timeout_retry: bool = True, concurrency: bool = True) -> ExecResult[str]:
        try:  # it keeps the end of each stream, as inspect's own Docker provider does
            ended = await self._machine.execute(
                cmd, cwd=self._path(cwd) if cwd else None, user=user, env=env, timeout=timeout, input=input,
                most=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        except APIError as error:
            return _not_started(cmd, error)
        if ended.process.timed_out:
            raise TimeoutError(f"the command ran for more than {timeout} seconds")
        return ExecResult(ended.code == 0, ended.code, ended.stdout, ended.stderr)

    async def write_file(self, file: str, contents: str | bytes) -> None:
        with _file_errors(file):
            await self._machine.session.upload(self._path(file), contents, user=self._machine.user)

    async def read_file(self, file: str, text: bool = True) -> Any:
        session, user = self._machine.session, self._machine.user
        path, most = self._path(file), SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _file_errors(file):
            entry = await session.stat(path, user=user)
            # The size of a link says nothing of its target, so the length is checked too.
            too_large = entry.type == "file" and entry.size > most
            data = b"" if too_large else await session.download(path, user=user)
        if too_large or len(data) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data

    def _path(self, path: str) -> str:
        return path if path.startswith("/") else f"{self._folder.rstrip('/')}/{path}"


def _compose_file(config: Any) -> tuple[Path, str]:
    """Returns the folder that its paths start at, and its text. A Dockerfile gets the file that inspect gives it."""
    if isinstance(config, ComposeConfig):
        return Path.cwd(), json.dumps(config.model_dump(exclude_none=True, by_alias=True))
    if not isinstance(config, str):
        raise ValueError(f"sandq takes a Compose file, a Dockerfile or a ComposeConfig, not {config!r}")
    file = Path(config).absolute()
    if file.suffix.lower() in (".yaml", ".yml"):
        return file.parent, file.read_text("utf-8-sig")
    service = {"build": {"context": ".", "dockerfile": file.name.replace("$", "$$")}, "command": "tail -f /dev/null",
               "network_mode": "none"}
    return file.parent, json.dumps({"services": {"default": service}})


async def _folder_of(machine: Machine) -> str:
    return (await machine.session.stat(machine.cwd or ".")).path


def _not_started(cmd: list[str], error: APIError) -> ExecResult[str]:
    """A missing program, folder or user is the command's own failure."""
    if error.field == "command" and error.message.endswith("permission denied"):
        raise PermissionError(errno.EACCES, error.message, cmd[0]) from error
    if error.field not in ("command", "cwd", "user"):
        raise error
    return ExecResult(False, 127 if error.field == "command" else 126, "", error.message + "\n")


@contextmanager
def _file_errors(file: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        if number := _FILE_ERRORS.get(error.code or ""):
            raise OSError(number, os.strerror(number), file) from error
        raise
