"""The provider against a real server. inspect_ai is not in Debian, so its few types are stood in for."""
import asyncio
import importlib
import sys
from collections import namedtuple
from types import SimpleNamespace

import pytest

import sandq
from sandq._compose import Service, read_service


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
        sandboxenv=lambda name: lambda kind: kind, is_compose_yaml=lambda name: False, parse_compose_yaml=None))
    return importlib.import_module("sandq.inspect_ai").SandqEnvironment


def test_a_sample_runs_commands_and_moves_files(provider):
    async def sample():
        config = Compose(environment=["WHO=${SAMPLE_METADATA_NAME}"], working_dir="/tmp", network_mode="none")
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

            await sandbox._session.close()
            for call in [lambda: sandbox.exec(["true"]), lambda: sandbox.read_file("missing")]:
                with pytest.raises(sandq.SandqError):  # neither an exit code nor a missing file
                    await call()
        finally:
            await provider.sample_cleanup("task", config, environments, False)

    asyncio.run(sample())


def test_a_dockerfile_is_refused(provider):
    with pytest.raises(ValueError, match="does not build"):
        asyncio.run(provider.sample_init("task", "Dockerfile", {}))


def test_a_compose_service_becomes_a_session(monkeypatch):
    monkeypatch.setenv("PASSED", "on")
    written = {"image": "task-${SAMPLE_METADATA_ID}:${UNSET:-latest}", "command": "tail -f /dev/null", "init": True,
               "environment": {"PASSED": None, "UNSET": None, "PRICE": "$$1"}, "mem_limit": "1.5gb", "cpus": 2}
    assert read_service({"services": {"default": written}}, {"id": 7}) == Service(
        image="task-7:latest", env={"PASSED": "on", "PRICE": "$1"}, budget={"memory_bytes": 3 << 29, "cpu": 2})


@pytest.mark.parametrize("services, named", [
    ({"a": {}, "b": {}}, "one service"), ({"a": {"build": "."}}, "build"), ({"a": {"volumes": ["x:/x"]}}, "volumes"),
    ({"a": {"command": "nginx"}}, "nginx"), ({"a": {"network_mode": "host"}}, "network_mode"),
    ({"a": {"image": "${UNSET}"}}, "UNSET"), ({"a": {"image": "${A:?why}"}}, "form"),
    ({"a": {"mem_limit": "lots"}}, "lots"),
])
def test_what_a_session_cannot_honour_is_refused_by_name(services, named):
    with pytest.raises(ValueError, match=named):
        read_service({"services": services}, {})
