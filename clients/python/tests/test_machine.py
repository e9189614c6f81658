import os
import uuid

import pytest

import sandq


def test_a_leased_session_is_listed_extended_saved_and_never_silently_replaced(client):
    labels = {"run": f"a,b={uuid.uuid4()}"}
    with client.create_session(sandbox="machine", lifetime_seconds=600, env={"WHO": "me"}, labels=labels) as session:
        assert session.run("echo $WHO > /etc/who; id -u", language="sh").stdout == "0\n"
        [listed] = client.sessions(labels)
        assert (listed.name, listed.lease.labels) == (session.name, labels)
        assert session.extend(7200).lease.expires > listed.lease.expires
        snapshot = session.snapshot(600)
    assert session.run("1").error_field == "require_state"
    with pytest.raises(sandq.NotFoundError):
        session.info()

    with client.create_session(sandbox="machine", snapshot=snapshot) as copy:
        assert copy.download("/etc/who") == b"me\n"
        with pytest.raises(sandq.APIError) as refused:
            copy.upload("/etc/who", "", user="nobody")
        assert (refused.type, refused.value.code) == (sandq.APIError, "permission_denied")
        with pytest.raises(sandq.APIError) as refused:
            client.create_session(sandbox="machine", wait_seconds=0.5)
        assert refused.value.code == "no_room"
    assert snapshot.id in [each.id for each in client.snapshots()]
    client.delete_snapshot(snapshot)
    assert snapshot.id not in [each.id for each in client.snapshots()]


def test_a_paused_session_keeps_its_variables_or_only_its_files(client):
    with client.create_session(auto_pause={"memory": False}) as session:
        session.run("x = 1; open('note', 'w').write('kept')")
        assert session.pause().state == "paused"
        with pytest.raises(sandq.APIError) as refused:
            session.download("note")
        assert (refused.value.status, refused.value.code) == (409, "paused")
        assert session.resume().state == "running"
        assert session.run("x").value == "1"

        session.pause(memory=False, lifetime_seconds=600)
        session.resume()
        result = session.run("open('note').read(), 'x' in globals()")
        assert (result.value, result.sandbox.restored) == ("('kept', False)", True)


def test_processes_and_files_work_beside_jobs(connect, relay, tmp_path):
    with connect(relay.url).session() as session:
        echo = session.start("read line; echo $line $A; cat >&2; exit 3", stdin=True, env={"A": "a"})
        echo.write("first\n")
        output = echo.follow()
        assert next(output) == sandq.Chunk("stdout", b"first a\n")
        session.process(echo.id).write(b"\xff")
        echo.close_stdin()
        assert list(output) == [sandq.Chunk("stderr", b"\xff")]
        assert (echo.wait().exit_code, echo.read(6).text, echo.read().done) == (3, "a\n\ufffd", True)

        relay.losses = 1
        sleeper = session.start(["sleep", "200"], terminal=(24, 80))
        assert [process.id for process in session.processes() if process.running] == [sleeper.id]
        sleeper.resize(30, 100)
        sleeper.signal("SIGTERM")
        assert sleeper.wait().signal == "SIGTERM"

        flood = session.start("head -c 3000000 /dev/zero")
        flood.wait()
        with pytest.raises(sandq.OutputLostError):
            list(flood.follow())
        assert 0 < sum(len(chunk.data) for chunk in flood.follow(allow_gaps=True)) < 3000000

        data, local = os.urandom(3 << 20), tmp_path / "local"
        (local / "sub").mkdir(parents=True)
        (local / "sub/é").write_bytes(data)
        session.upload_folder("/tmp/tree", local)
        session.upload("/tmp/tree/run", local / "sub/é", mode=0o755)
        assert session.move("/tmp/tree/run", "/tmp/tree/moved").mode == session.stat("/tmp/tree/moved").mode == 0o755
        assert session.make_folder("/tmp/tree/new").type == "folder"
        session.remove("/tmp/tree/new")
        assert sorted(entry.name for entry in session.list("/tmp/tree", depth=2)) == ["moved", "sub", "é"]
        assert session.run("ln -s /etc/passwd /tmp/tree/link", language="sh").ok
        assert [os.path.basename(name) for name in session.download_folder("/tmp/tree", tmp_path / "back")] == ["link"]
        session.download_to("/tmp/tree/moved", tmp_path / "one")
        assert (tmp_path / "back/sub/é").read_bytes() == (tmp_path / "one").read_bytes() == data
        with pytest.raises(sandq.APIError) as refused:
            session.download("/tmp/tree")
        assert refused.value.code == "is_folder"
