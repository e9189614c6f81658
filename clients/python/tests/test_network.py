import os
import time
from urllib.parse import urlsplit

import httpx
import pytest

import sandq


def test_a_port_is_reached_with_its_token(client):
    with client.create_session(network={"policy": "none"}) as session:
        session.upload("/tmp/site/index.html", "hello")
        session.start("python3 -m http.server --bind 127.0.0.1 8000", cwd="/tmp/site")
        while not session.ports():
            time.sleep(0.1)
        port = session.port(8000)
        assert session.ports() == [port]
        assert port.token in port.link and port.token not in repr(port)
        host = {"Host": urlsplit(port.url).netloc}  # not every resolver knows *.localhost
        assert httpx.get(os.environ["SANDQ_URL"], headers={**host, **port.headers}, timeout=60).text == "hello"
        assert httpx.get(os.environ["SANDQ_URL"], headers=host, timeout=60).status_code == 401

        assert session.info().raw["lease"]["network"] == {"policy": "none"}
        assert session.set_network("none") == session.network() == sandq.Network("none")
        with pytest.raises(sandq.APIError, match="policy|allowed_hosts") as refusal:
            session.set_network("allowlist", ["example.invalid"])
        assert refusal.value.status == 422
