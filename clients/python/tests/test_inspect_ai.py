"""The provider against a real server. inspect_ai is not in Debian, so its few types are stood in for."""
import asyncio
import importlib
import os
import sys
from collections import namedtuple
from types import SimpleNamespace

import pytest

import sandq

IMAGE = os.environ.get("SANDQ_TEST_IMAGE")


class Environment:
    def as_type(self, kind):
        return self


class Compose(dict):
    def model_dump(self, **options):
        return {"services": {"main": dict(self)}}


class TooLarge(Exception):
    pass


@pytest.fixture
def provider(monkeypatch):
    limits = SimpleNamespace(MAX_EXEC_OUTPUT_SIZE=100, MAX_READ_FILE_SIZE=100, MAX_READ_FILE_SIZE_STR="100 bytes")
    monkeypatch.setitem(sys.modules, "inspect_ai.util", SimpleNamespace(
        SandboxEnvironment=Environment, ComposeConfig=Compose, SandboxEnvironmentLimits=limits,
        ExecResult=namedtuple("ExecResult", "success returncode stdout stderr"), OutputLimitExceededError=TooLarge,
        sandboxenv=lambda name: lambda kind: kind))
    return importlib.import_module("sandq.inspect_ai").SandqEnvironment


def test_a_sample_runs_commands_and_moves_files(provider):
    async def sample():
        config = Compose(environment=["WHO=${SAMPLE_METADATA_NAME}"], working_dir="/tmp", network_mode="none",
                         command="tail -f /dev/null", init=True, stop_grace_period="1s")
        environments = await provider.sample_init("task", config, {"name": "me"})
        sandbox = environments["main"]
        try:
            await sandbox.write_file("deep/a.txt", "é\r\n")
            assert await sandbox.read_file("/tmp/deep/a.txt") == "é\r\n"
            result = await sandbox.exec(["sh", "-c", "cat - a.txt; echo $WHO >&2; exit 3"], input="in ", cwd="deep")
            assert result == (False, 3, "in é\r\n", "me\n")
            assert (await sandbox.exec(["true"], input=b"unread" * 500_000)).success
            assert (await sandbox.exec(["sh", "-c", "kill $$"])).returncode == 143
            assert (await sandbox.exec(["no-such-program"])).returncode == 127
            assert (await sandbox.exec(["seq", "1000"])).stdout.endswith("999\n1000\n")
            await sandbox.write_file("large", bytes(101))
            for error, call in [
                (TimeoutError, lambda: sandbox.exec(["sleep", "600"], timeout=1)),
                (PermissionError, lambda: sandbox.exec(["/etc/passwd"])),
                (PermissionError, lambda: sandbox.write_file("/etc/mine", "")),
                (FileNotFoundError, lambda: sandbox.read_file("missing")),
                (IsADirectoryError, lambda: sandbox.read_file("deep")),
                (TooLarge, lambda: sandbox.read_file("large")),
            ]:
                with pytest.raises(error):
                    await call()

            await sandbox._machine.session.close()
            for call in [lambda: sandbox.exec(["true"]), lambda: sandbox.read_file("missing")]:
                with pytest.raises(sandq.SandqError):  # neither an exit code nor a missing file
                    await call()
        finally:
            await provider.sample_cleanup("task", config, environments, False)

    asyncio.run(sample())


def outputs(provider, config, *commands):
    """Runs each command in the service that it is paired with."""
    async def sample():
        environments = await provider.sample_init("task", config, {"id": 7})
        try:
            return list(environments), [(await environments[name].exec(["bash", "-c", command])).stdout
                                        for name, command in commands]
        finally:
            await provider.sample_cleanup("task", config, environments, False)

    return asyncio.run(sample())


def test_a_dockerfile_is_built(provider, monkeypatch, tmp_path):
    monkeypatch.setenv("SANDQ_INSPECT_SANDBOX", "machine")
    (tmp_path / "Dockerfile").write_text(f"FROM {IMAGE}\nWORKDIR /made\nRUN echo built > file\n")
    assert outputs(provider, str(tmp_path / "Dockerfile"), ("default", "cat file")) == (["default"], ["built\n"])


def test_each_service_is_an_environment_and_the_default_is_first(provider, monkeypatch, tmp_path):
    monkeypatch.setenv("SANDQ_INSPECT_SANDBOX", "machine")
    monkeypatch.setenv("PASSED", "on")
    (tmp_path / "compose.yaml").write_text(f"""
services:
  a-server:
    image: {IMAGE}
    command: python3 -m http.server 8000
    environment:
      - PASSED
      - ID=${{SAMPLE_METADATA_ID}}
    healthcheck: {{test: [CMD, bash, -c, "</dev/tcp/localhost/8000"]}}
  default: {{image: "{IMAGE}", command: tail -f /dev/null, mem_limit: 0.25gb}}
""")
    assert outputs(provider, str(tmp_path / "compose.yaml"), ("a-server", "echo $PASSED $ID"),
                   ("default", "</dev/tcp/a-server/8000 && echo reached $ID")) == (
        ["default", "a-server"], ["on 7\n", "reached\n"])


def test_what_a_session_cannot_honour_is_refused_by_name(provider):
    with pytest.raises(ValueError, match="services.main.devices"):
        asyncio.run(provider.sample_init("task", Compose(image=IMAGE, devices=["/dev/fuse"]), {}))
