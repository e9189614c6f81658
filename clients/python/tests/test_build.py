import io
import os
import pickle
import tarfile
import uuid

import pytest

import sandq
from sandq._build import pack


@pytest.fixture
def base(client, tmp_path):
    """Writes a Dockerfile that starts from the sandbox's own image."""
    def write(*lines):
        (tmp_path / "Dockerfile").write_text("\n".join([f"FROM {os.environ['SANDQ_TEST_IMAGE']}", *lines]))
        return tmp_path
    return write


def test_an_image_is_built_logged_used_and_deleted(client, base):
    tag, log = f"app:{uuid.uuid4()}", []
    folder = base("ARG A", "RUN echo é$A | tee /made", 'CMD ["serve"]')
    image = client.build_image(folder, sandbox="machine", tag=tag, args={"A": tag + ",&"}, on_log=log.append)
    assert f"\né{tag},&\n" in "".join(log)
    assert image.config["Cmd"] == ["serve"] and client.image_config(tag, "machine") == image.config
    assert client.run(command=["cat", "/made"], sandbox="machine", image=tag).stdout == f"é{tag},&\n"
    assert client.tags()[tag] == image.name
    client.delete_image(tag)
    with pytest.raises(sandq.NotFoundError):
        client.delete_image(tag)


@pytest.mark.parametrize("line, kind, output", [
    ("RUN echo why; false", "failed", "why\n"), ("ONBUILD RUN a", "refused", ""),
])
def test_a_build_that_gives_no_image_says_why(client, base, line, kind, output):
    with pytest.raises(sandq.BuildError, match="line 2") as raised:
        client.build_image(base(line), sandbox="machine")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.kind, error.line, error.output) == (kind, 2, output)


@pytest.mark.parametrize("ignored, sent", [
    ("big/\r\nDockerfile\n*.log", {"Dockerfile", "a.log"}), ("big\n!big/kept", {"Dockerfile", "a.log", "big/kept"}),
])
def test_only_what_is_plainly_ignored_is_not_sent(tmp_path, ignored, sent):
    (tmp_path / "big").mkdir()
    for name in ("Dockerfile", "a.log", "big/kept", ".dockerignore"):
        (tmp_path / name).write_text(ignored)
    pack(tmp_path, "Dockerfile", packed := io.BytesIO())
    packed.seek(0)
    assert set(tarfile.open(fileobj=packed).getnames()) - {"big", ".dockerignore"} == sent
