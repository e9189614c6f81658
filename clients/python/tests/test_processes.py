import asyncio
import multiprocessing
import pickle

import pytest

import sandq

WARM = {"scope": "batch", "batch": "warm"}
inherited = {}


def echo(n, client=None):
    return (client or inherited["client"]).run(f"print({n})", **WARM).stdout


def echo_async(n):
    return asyncio.run(inherited["client"].run(f"print({n})", **WARM)).stdout


def test_each_forked_process_gets_its_own_results():
    with sandq.Client() as inherited["client"]:
        assert echo(0) == "0\n"  # which leaves a connection open
        with multiprocessing.get_context("fork").Pool(4) as pool:
            assert pool.map_async(echo, range(80), 1).get(100) == [f"{n}\n" for n in range(80)]
        assert echo(1) == "1\n"


def test_an_async_client_works_after_a_fork():
    inherited["client"], loop = sandq.AsyncClient(), asyncio.new_event_loop()
    loop.run_until_complete(inherited["client"].run("pass", **WARM))
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        assert pool.map_async(echo_async, range(4), 1).get(100) == [f"{n}\n" for n in range(4)]
    loop.run_until_complete(inherited["client"].close())
    loop.close()


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_clients_and_sessions_can_be_pickled(protocol, monkeypatch):
    with sandq.Client() as client, client.session() as session:
        session.run("n = 7")
        pickled = pickle.dumps((client, session, sandq.AsyncClient()), protocol)
        with monkeypatch.context() as elsewhere:
            elsewhere.delenv("SANDQ_URL")
            elsewhere.delenv("SANDQ_TOKEN")
            client_copy, session_copy, inherited["client"] = pickle.loads(pickled)
        with client_copy:
            assert (echo(1, client_copy), session_copy.run("n").value, echo_async(2)) == ("1\n", "7", "2\n")
