import pytest

import sandq


def test_a_submitted_job_is_polled_streamed_and_cancelled(connect, relay):
    client = connect(relay.url)
    job = client.submit("import os, time\nos.write(1, b'one\\xff\\n\\n'); time.sleep(200)", live=True)
    stream = job.stream()
    assert next(stream) == sandq.Chunk("stdout", b"one\xff\n\n")
    assert (job.poll(), job.state()) == (None, "running")

    relay.cut()
    client.job(job.id).cancel()
    assert list(stream) == [], "the stream was not resumed where it broke"
    assert job.wait().status == job.poll().status == "cancelled"
    with pytest.raises(sandq.NotFoundError):
        list(client.job("absent").stream())


def test_output_that_is_not_live_comes_at_the_end(client):
    job = client.submit("import sys; print('\\u0085é'); sys.exit('no')")
    assert [(chunk.stream, chunk.text) for chunk in job.stream()] == [("stdout", "\u0085é\n"), ("stderr", "no\n")]
    assert job.wait().exit_code == 1


def test_images_are_pulled_ahead(client):
    present = client.images("tasks")[0].image
    statuses = client.pull([present, "127.0.0.1:1/absent"], sandbox="tasks")
    states = {status.image: status.state for status in statuses}
    assert states == {present: "ready", "127.0.0.1:1/absent:latest": "failed"}
    with pytest.raises(sandq.APIError, match="allowed_images"):
        client.pull(present)
