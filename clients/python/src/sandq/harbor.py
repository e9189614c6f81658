"""An environment for Harbor: `harbor run -e sandq.harbor:SandqEnvironment`. Each trial gets a leased session.

A fault of the fleet, or a limit that the task did not ask for, is raised, which makes the trial an error and not a 0.
"""
from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

from ._errors import APIError, SandqError
from ._machines import Machine, Project

_MAIN, _ROOT = "main", "0"
_LARGEST_OUTPUT = 64 << 20
_SHELL = 'command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"'
# A session that has a route cannot lose it, so one whose phases differ reaches the web through the proxy.
_WEB = {"policy": "allowlist", "allowed_hosts": ["*.*", "0.0.0.0/0"]}


class SandqEnvironment(BaseEnvironment):
    """SANDQ_URL and SANDQ_TOKEN name the server.

    `--ek sandbox=NAME`, or else SANDQ_HARBOR_SANDBOX, names a machine sandbox. `--ek less_network=true` runs a task
    that asks for a public network with what that sandbox allows.
    """

    def __init__(self, *args: Any, sandbox: str | None = None, less_network: bool | str = False,
                 **options: Any) -> None:
        self._sandbox = sandbox or os.environ.get("SANDQ_HARBOR_SANDBOX") or "default"
        self._less_network = str(less_network).lower() == "true"
        self._project: Project | None = None
        self._offline = False
        super().__init__(*args, **options)

    @staticmethod
    def type() -> str:
        return "sandq"

    @property
    def capabilities(self) -> Any:
        entries = ("hostnames", "wildcard_hostnames", "ipv4_addresses", "ipv6_addresses", "ipv4_cidrs", "ipv6_cidrs")
        return EnvironmentCapabilities(
            disable_internet=True, network_allowlist=True, dynamic_network_policy=True, docker_compose=True,
            **{f"network_allowlist_{kind}": True for kind in entries})

    def _validate_definition(self) -> None:
        folder = Path(self.environment_dir)
        if not (self.task_env_config.docker_image or (folder / "Dockerfile").exists() or self._compose_text()):
            raise FileNotFoundError(f"{folder} has no Dockerfile or docker-compose.yaml, and the task no docker_image")
        if getattr(self, "extra_docker_compose_paths", None):
            raise ValueError("sandq reads only the task's own docker-compose.yaml, not --extra-docker-compose")

    async def start(self, force_build: bool) -> None:
        folder, config = Path(self.environment_dir), self.task_env_config
        has_dockerfile = (folder / "Dockerfile").exists()
        harbor = {"image": "" if force_build and has_dockerfile else config.docker_image or "",
                  "dockerfile": has_dockerfile, "cpus": config.cpus or 0, "memory_mb": config.memory_mb or 0}
        asked = {"cpu": config.cpus, "memory_bytes": (config.memory_mb or 0) << 20,
                 "disk_bytes": (config.storage_mb or 0) << 20}
        env = self._merge_env(None) or {}
        project = self._project = Project(self._sandbox)
        try:
            plan = await project.plan(folder, self._compose_text(), env, harbor)
            _confine(folder, plan)
            self._offline = plan["offline"]
            await self._with_rules(self.network_policy, lambda rules: project.start(
                folder, plan, labels={"harbor.trial": self.session_id}, env=env, network=rules,
                budget={name: value for name, value in asked.items() if value}))
            await self._check_network()
            await self._prepare(project)
        except BaseException:
            await self.stop(True)
            raise

    async def stop(self, delete: bool) -> None:
        """Always closes the session. Its images stay cached."""
        project, self._project = self._project, None
        if project:
            await project.close()

    async def exec(self, command: str, cwd: str | None = None, env: dict[str, str] | None = None,
                   timeout_sec: int | None = None, user: str | int | None = None) -> Any:
        return await self._exec(_MAIN, command, cwd, self._merge_env(env), timeout_sec, self._resolve_user(user))

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self.service_upload_file(source_path, target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.service_upload_dir(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_exec(self, command: str, *, service: str | None = None, cwd: str | None = None,
                           env: dict[str, str] | None = None, timeout_sec: int | None = None,
                           user: str | int | None = None) -> Any:
        if service is None or service == _MAIN:
            return await self.exec(command, cwd, env, timeout_sec, user)
        return await self._exec(service, command, cwd, env, timeout_sec, user)

    async def service_upload_file(self, source_path: Path | str, target_path: str, *,
                                  service: str | None = None) -> None:
        source = Path(source_path)
        await self._machine(service).session.upload(
            str(target_path), source, user=_ROOT, mode=source.stat().st_mode & 0o777 | 0o444)

    async def service_upload_dir(self, source_dir: Path | str, target_dir: str, *, service: str | None = None) -> None:
        await self._machine(service).session.upload_folder(str(target_dir), source_dir, user=_ROOT)

    async def service_download_file(self, source_path: str, target_path: Path | str, *,
                                    service: str | None = None) -> None:
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        await self._machine(service).session.download_to(str(source_path), target_path, user=_ROOT)

    async def service_download_dir(self, source_dir: str, target_dir: Path | str, *,
                                   service: str | None = None) -> None:
        await self._machine(service).session.download_folder(str(source_dir), target_dir, user=_ROOT)

    async def stop_service(self, service: str) -> None:
        """Ends the service's processes. Its files can still be read."""
        await self._exec(service, "kill -KILL -1", "/", None, None, _ROOT)

    async def _apply_network_policy(self, network_policy: Any) -> None:
        session = self._machine(_MAIN).session
        if not self._offline:
            await self._with_rules(
                network_policy, lambda rules: session.set_network(rules["policy"], rules.get("allowed_hosts")))

    async def _with_rules(self, policy: Any, apply: Any) -> None:
        phases = [self.network_policy, policy, *getattr(self, "_phase_network_policies", ())]
        if all(_is_public(phase) for phase in phases):
            if not self._machines():  # it starts with its sandbox's rules, and keeps them
                await apply(None)
            return
        hosts = list(policy.allowed_hosts)
        try:
            await apply(_WEB if _is_public(policy) else
                        {"policy": "allowlist", "allowed_hosts": hosts} if hosts else {"policy": "none"})
        except APIError as error:
            about_rules = (error.field or "").removeprefix("network.").startswith(("policy", "allowed_hosts"))
            if not (about_rules and self._less_network):
                raise
            await apply({"policy": "none"})

    async def _check_network(self) -> None:
        """Tests that cannot install their tools write a reward of 0."""
        phases = [self.network_policy, *getattr(self, "_phase_network_policies", ())]
        if self._less_network or self._offline or not all(_is_public(phase) for phase in phases):
            return
        if (policy := (await self._machine(_MAIN).session.network()).policy) != "unrestricted":
            raise ValueError(f"the task asks for a public network, and sandbox {self._sandbox!r} has {policy}; "
                             "name another, or run it anyway with --ek less_network=true")

    async def _prepare(self, project: Project) -> None:
        main = project.main
        folder = self.task_env_config.workdir or main.cwd
        if not folder:  # a machine has a folder of its own where Docker has the root
            folder = (await main.session.stat(".")).path
            folder = "/" if folder == "/tmp/job" else folder
        project.machines[_MAIN] = replace(main, cwd=folder)
        script = 'mkdir -p "$0" "$@" && chmod 777 "$@"'
        made = await main.execute(["sh", "-c", script, folder, "/logs/agent", "/logs/artifacts", "/logs/verifier"],
                                  cwd="/", user=_ROOT, env=None, timeout=None, most=_LARGEST_OUTPUT)
        if made.code != 0:
            raise RuntimeError(f"could not make the folders for logs: {made.stderr}")
        if upload := getattr(self, "_upload_environment_dir_after_start", None):
            await upload()

    async def _exec(self, service: str, command: str, cwd: str | None, env: dict[str, str] | None,
                    timeout: int | None, user: str | int | None) -> Any:
        try:
            ended = await self._machine(service).execute(
                ["sh", "-c", _SHELL, command], cwd=cwd and str(cwd), user=None if user is None else str(user), env=env,
                timeout=timeout, most=_LARGEST_OUTPUT)
        except APIError as error:
            if error.field not in ("cwd", "user"):
                raise
            return ExecResult(stdout="", stderr=error.message, return_code=126)
        if ended.process.timed_out:
            raise RuntimeError(f"the command timed out after {timeout} seconds")
        if ended.process.out_of_disk or (ended.process.out_of_memory and not self.task_env_config.memory_mb):
            raise SandqError("the command was stopped by the sandbox's limit on disk or memory")
        return ExecResult(stdout=ended.stdout, stderr=ended.stderr, return_code=ended.code)

    def _machines(self) -> dict[str, Machine]:
        return self._project.machines if self._project else {}

    def _machine(self, service: str | None) -> Machine:
        if machine := self._machines().get(service or _MAIN):
            return machine
        raise RuntimeError(f"the environment has no running service {service or _MAIN!r}")

    def _compose_text(self) -> str:
        file = Path(self.environment_dir) / "docker-compose.yaml"
        return file.read_text("utf-8-sig") if file.exists() else ""


def _is_public(policy: Any) -> bool:
    return bool(policy.network_mode == "public")


def _confine(folder: Path, plan: dict[str, Any]) -> None:
    """A task may be a stranger's, so none of this host's other files go into its images."""
    for machine in plan["machines"]:
        for build in machine.get("builds", ()):
            if not (folder / build["context"]).resolve().is_relative_to(folder.resolve().parent):
                raise ValueError(f"the Compose file's path {build['context']!r} leads out of the task's folder")
