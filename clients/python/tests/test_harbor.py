"""The environment against a real server. Harbor cannot be installed from Debian, so its interface is stood in for."""
import asyncio
import importlib
import os
import sys
from collections import namedtuple
from types import SimpleNamespace

import pytest

import sandq

IMAGE = os.environ.get("SANDQ_TEST_IMAGE")
Policy = namedtuple("Policy", "network_mode allowed_hosts", defaults=[()])
OFFLINE, PUBLIC = Policy("no-network"), Policy("public")


class Base:
    """What a subclass can rely on: the constructor validates, and exec has a default user and variables."""

    def __init__(self, environment_dir, environment_name, session_id, trial_paths, task_env_config, network_policy,
                 phase_network_policies=(), **options):
        self.environment_dir, self.session_id, self.task_env_config = environment_dir, session_id, task_env_config
        self.network_policy, self._phase_network_policies = network_policy, phase_network_policies
        self.default_user = None
        self._validate_definition()
        assert self.capabilities.docker_compose and self.type()

    def _resolve_user(self, user):
        return self.default_user if user is None else user

    def _merge_env(self, env):
        return {**self.task_env_config.env, **(env or {})} or None


@pytest.fixture
def make(monkeypatch, tmp_path):
    result = namedtuple("ExecResult", "stdout stderr return_code")
    monkeypatch.setitem(sys.modules, "harbor.environments.base",
                        SimpleNamespace(BaseEnvironment=Base, ExecResult=result))
    monkeypatch.setitem(sys.modules, "harbor.environments.capabilities",
                        SimpleNamespace(EnvironmentCapabilities=SimpleNamespace))
    kind = importlib.import_module("sandq.harbor").SandqEnvironment

    def make(files, policy=OFFLINE, image=None, **options):
        folder = tmp_path / "task" / "environment"
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
        config = SimpleNamespace(docker_image=image, cpus=1, memory_mb=256, storage_mb=None, workdir=None,
                                 env={"WHO": "task"})
        return kind(folder, "task", "trial", None, config, policy, **{"sandbox": "machine", **options})

    return make


def test_a_trial_is_built_and_reaches_its_sidecar(make, tmp_path):
    environment = make({
        "Dockerfile": f"FROM {IMAGE}\nWORKDIR /app\n", "page": "served",
        "docker-compose.yaml": f"""
services:
  main: {{depends_on: [web]}}
  web:
    image: {IMAGE}
    volumes: ["./page:/srv/page"]
    working_dir: /srv
    command: python3 -m http.server 80
    healthcheck: {{test: "echo > /dev/null && bash -c '</dev/tcp/web/80'"}}
"""})

    async def trial():
        await environment.start(False)
        try:
            fetch = "python3 -c \"import urllib.request as r; print(r.urlopen('http://web/page').read().decode())\""
            assert await environment.exec(f"{fetch}; echo $WHO $PWD >&2; exit 3") == ("served\n", "task /app\n", 3)
            environment.default_user = 65534
            assert (await environment.exec("id -u; echo 1 > /logs/verifier/reward.txt")).stdout == "65534\n"
            await environment.download_dir("/logs/verifier", tmp_path / "logs")
            assert (tmp_path / "logs" / "reward.txt").read_text() == "1\n"
            await environment.upload_dir(tmp_path / "logs", "/tests")
            await environment.upload_file(tmp_path / "logs" / "reward.txt", "/tests/copy")
            assert (await environment.exec("cat /tests/*")).stdout == "1\n1\n"

            assert (await environment.service_exec("cp page state; ls /tests", service="web")).return_code == 2
            await environment.service_download_file("/srv/state", tmp_path / "new" / "state", service="web")
            assert (tmp_path / "new" / "state").read_text() == "served"
            with pytest.raises(RuntimeError, match="timed out"):
                await environment.exec("sleep 600", timeout_sec=1)
            await environment._project.main.session.close()
            with pytest.raises(sandq.SandqError):  # and not an exit code
                await environment.exec("true")
        finally:
            await environment.stop(True)

    asyncio.run(trial())


def test_a_task_gets_less_network_than_it_asks_for_only_on_request(make):
    async def start(**options):
        environment = make({}, PUBLIC, IMAGE, **options)
        await environment.start(False)
        await environment._apply_network_policy(OFFLINE)
        await environment.stop(True)

    with pytest.raises(ValueError, match="less_network"):
        asyncio.run(start())
    asyncio.run(start(less_network=True))


def test_what_cannot_run_is_refused_before_it_starts(make):
    with pytest.raises(FileNotFoundError):
        make({})
    for service, named in [("{privileged: true}", "privileged"), ("{volumes: ['../../x:/x']}", "leads out")]:
        with pytest.raises(ValueError, match=named):
            asyncio.run(make({"docker-compose.yaml": f"services: {{main: {service}}}"}, image=IMAGE).start(False))
