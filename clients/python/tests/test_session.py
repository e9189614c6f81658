import pytest

import sandq


def test_a_session_keeps_state_until_its_block_ends(connect, relay, tmp_path):
    client, data = connect(relay.url), bytes(range(256))
    (tmp_path / "local").write_bytes(data)
    with client.session("..", user="a/b c%", budget={"memory_bytes": "128MiB"}) as session:
        session.upload("in/é [1].bin", tmp_path / "local")
        assert session.run("data = open('in/é [1].bin', 'rb').read(); calls = 0; len(data)").value == "256"
        assert session.run("echo text > out", language="sh").ok
        assert session.download("out") == b"text\n"
        assert session.download("in/é [1].bin") == data
        with pytest.raises(sandq.NotFoundError):
            session.download("absent")
        with pytest.raises(sandq.APIError, match="50MiB"):
            session.upload("large", bytes((50 << 20) + 1))

        relay.losses = 2
        assert session.run("calls += 1; calls").value == "1", "a repeated request ran the job again"
        assert relay.losses == 0
    assert session.run("data", require_state=True).status == "rejected"


def test_require_state_lets_the_first_job_run_and_no_job_after_a_loss(client):
    with client.session(require_state=True) as session:
        failure = session.run("x = 1; {}['key']")
        assert (failure.exception.name, failure.exception.value) == ("KeyError", "'key'")
        assert session.submit("x").wait().value == "1"
        client.session(session.name).close()
        with pytest.raises(sandq.NotFoundError):
            session.upload("file", "text")
        assert session.run("x").error_field == "require_state"
