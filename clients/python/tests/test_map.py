import itertools
import os

import pytest

import sandq


def test_results_keep_their_order_and_bad_jobs_sink_no_other(client, capsys):
    bad = [{"cod": "x"}, {"code": "pass", "metadata": object()}, 7, {"code": "pass", "timeout_seconds": 10**6},
           {"code": "pass", "sandbox": "forbidden"}, "print('\ud800')"]
    good = [{"id": "same", "code": "import time; time.sleep(0.2); print(0)"}, {"id": "same", "code": "print(1)"}]
    good += [f"print({n})" for n in range(2, 150)]
    results = list(client.map(bad + good, progress=True, run_timeout_seconds=20))

    refused, ran = results[:len(bad)], results[len(bad):]
    assert [result.status for result in refused] == ["rejected"] * len(bad)
    assert 'did you mean "code"' in refused[0].error
    assert [result.stdout for result in ran] == [f"{n}\n" for n in range(150)]
    assert ran[0].id == ran[1].id == "same"
    assert len({result.sandbox.container for result in ran}) <= 4
    assert "156/156" in capsys.readouterr().err


def test_input_is_read_lazily_and_closing_cancels_the_rest(connect):
    client, read = connect(token=os.environ["SANDQ_TEST_NARROW_TOKEN"]), itertools.count()
    results = client.map(("import time; time.sleep(200)" if n else "print('first')" for n in read), concurrency=1)
    assert next(results).stdout == "first\n"
    assert next(read) <= 10
    results.close()
    # The token allows one job in flight, so this would wait for a sleeper that was left.
    assert client.run("pass", scope="batch", batch="narrow").ok


def test_the_limit_of_a_tenant_only_slows_it(connect):
    client = connect(token=os.environ["SANDQ_TEST_NARROW_TOKEN"], retry_seconds=0.01)
    results = client.map([f"print({n})" for n in range(6)], concurrency=3)
    assert [result.stdout for result in results] == [f"{n}\n" for n in range(6)]


def test_a_sandbox_that_forbids_sharing_still_serves(client):
    assert [result.stdout for result in client.map(["print(1)"], sandbox="unshared")] == ["1\n"]


def test_a_fault_that_meets_every_job_is_raised(connect):
    with pytest.raises(sandq.AuthError):
        list(connect(token="wrong").map(["pass"] * 50))


def test_one_string_is_not_taken_for_many_jobs(client):
    with pytest.raises(TypeError, match="use run"):
        client.map("print(1)")
