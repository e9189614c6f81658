import asyncio
import pickle
import socket
import uuid
from contextlib import suppress

import pytest

import sandq
from sandq._results import read_result

WARM = {"scope": "batch", "batch": "warm"}


def test_a_failing_program_is_a_result(client):
    result = client.run("import sys; print(input()); sys.exit('no')", stdin="é\n", metadata={"n": 10**40}, **WARM)
    assert (result.status, result.exit_code, result.stdout, result.stderr) == ("failed", 1, "é\n", "no\n")
    assert result.is_verdict and not result.ok
    assert result.metadata == {"n": 10**40}
    assert result.timing.run_ms > 0 and result.sandbox.name == "default"


def test_bytes_go_in_and_come_out_exactly(client):
    result = client.run(command=["cat", "-", "a", "b"], stdin=b"\xff", files={"a": b"\x00\xfe", "b": "é"},
                        collect=["*"], **WARM)
    assert result.stdout_bytes == b"\xff\x00\xfe\xc3\xa9"
    assert result.files == {"a": b"\x00\xfe", "b": b"\xc3\xa9"}


def test_a_wrong_answer_is_not_ok(client):
    result = client.run("print(4)", tests=[{"stdin": "", "expected_stdout": out} for out in "45"], **WARM)
    assert [case.passed for case in result.tests] == [True, False]
    assert result.status == "succeeded" and not result.ok


def test_a_functions_values_go_in_and_come_out_as_they_are(client):
    values = [None, 10**40, 0.1, float("inf"), (1, [2]), {3, (4,)}, {1: b"a", "b": 2j}, {"a": frozenset()}]
    result = client.run("def f(x): return x", function="f", return_values=True, compare="exact",
                        tests=[{"args": (value,), "expected": value} for value in values], **WARM)
    assert result.ok and all(case.has_value for case in result.tests)
    assert [(type(case.value), case.value) for case in result.tests] == [(type(value), value) for value in values]
    huge = client.run("f = pow", function="f", return_values=True, tests=[{"args": [10, 5000]}], **WARM)
    assert huge.tests[0].value == 10**5000 and huge.passed is None


def test_a_checkers_message_comes_back(client):
    result = client.run("pass", tests=[{}], checker={"code": "exit('no')"}, metadata=[float("nan")], **WARM)
    assert (result.ok, result.tests[0].message, result.metadata) == (False, "no", [None])


def test_an_error_names_the_field_and_survives_pickling(client):
    with pytest.raises(sandq.APIError, match='did you mean "pids"') as caught:
        client.run("pass", budget={"pid": 9})
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.status, copy.field, str(copy)) == (422, "budget.pid", str(caught.value))


def test_a_wrong_token_is_explained_and_not_shown(connect):
    with pytest.raises(sandq.AuthError, match="SANDQ_TOKEN") as caught:
        connect(token="not-the-token").run("pass")
    assert "not-the-token" not in str(caught.value)


def test_a_server_that_is_not_running_is_reported_at_once(connect):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(sandq.UnavailableError, match="start `sandq serve`"):
            connect(f"http://127.0.0.1:{unheard.getsockname()[1]}", retry_seconds=3600).run("pass")


def test_a_url_needs_its_scheme(connect):
    with pytest.raises(ValueError, match="http://"):
        connect("localhost:8080")


def test_retries_end(connect, relay):
    relay.losses = 10**6
    with pytest.raises(sandq.UnavailableError):
        connect(relay.url, retry_seconds=0.2).run("pass", **WARM)


def test_an_id_runs_once_and_refuses_another_body(client):
    job = {"code": "import os; print(os.urandom(8).hex())", "id": str(uuid.uuid4()), **WARM}
    assert client.run(**job).stdout == client.run(**job).stdout != ""
    with pytest.raises(sandq.APIError) as caught:
        client.run(**{**job, "code": "pass"})
    assert caught.value.status == 409


def test_cancelling_a_task_cancels_its_job():
    async def main():
        job = {"code": "import time; time.sleep(200)", "id": str(uuid.uuid4()), **WARM}
        async with sandq.AsyncClient() as client:
            first = asyncio.create_task(client.run(**job))
            # A second waiter for the same job is cancelled, and the first sees the effect.
            while not first.done():
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(client.run(**job), 0.1)
            return first.result()

    assert asyncio.run(main()).status == "cancelled"


def test_results_tolerate_what_a_newer_server_adds():
    result = read_result({"status": "novel", "gpu": 1, "timing": {"run_ms": 2, "gpu_ms": 3}, "tests": [{"new": 1}]})
    assert (result.status, result.timing.run_ms, result.raw["gpu"], len(result.tests)) == ("novel", 2, 1, 1)
    assert not result.is_verdict
