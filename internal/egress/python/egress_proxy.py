"""An HTTP proxy that allows listed hosts only, and adds credentials to HTTPS requests."""
from __future__ import annotations

import json
import socket
import ssl
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from typing import Any

from egress_http import Malformed, Request, read_request, refuse
from egress_relay import linger, relay
from egress_rules import Denied, Rules

MOST_DENIALS = 64
SETUP_SECONDS = 30
CONNECT_SECONDS = 10
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


class Guarded:
    """A host whose TLS the proxy intercepts, to insert credentials."""

    def __init__(self, identity: str, secrets: dict[str, str]) -> None:
        self.secrets = secrets
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(identity)
            file.flush()
            self.context.load_cert_chain(file.name)


class Proxy:
    def __init__(self, setup: dict[str, Any]) -> None:
        self._rules = Rules(setup["rules"])
        self._guarded = {host: Guarded(**settings) for host, settings in setup["guarded"].items()}
        self._client = setup["client"]
        self._places = threading.Semaphore(setup["connections"])
        self._lock = threading.Lock()
        self._denials: dict[str, str] = {}
        if self._guarded:
            self._verifier = ssl.create_default_context()
            if setup["roots"]:
                self._verifier.load_verify_locations(cadata=setup["roots"])

    def take_denials(self) -> list[dict[str, str]]:
        with self._lock:
            denials, self._denials = self._denials, {}
        return [{"host": host, "reason": reason} for host, reason in denials.items()]

    def accept(self, listener: socket.socket) -> None:
        while True:
            self._places.acquire()
            try:
                threading.Thread(target=self._serve, args=listener.accept(), daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, for now
                self._places.release()
                time.sleep(0.1)

    def _serve(self, client: socket.socket, peer: tuple[str, int]) -> None:
        with suppress(OSError), ExitStack() as cleanup:
            cleanup.callback(self._places.release)
            cleanup.enter_context(client)
            if peer[0] == self._client:
                client.settimeout(SETUP_SECONDS)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                linger(self._answer(client, cleanup))

    def _answer(self, client: socket.socket, cleanup: ExitStack) -> socket.socket:
        """Returns the client's socket, which is another one once TLS has begun."""
        where = "the request"
        try:
            request = read_request(client)
            host, port = request.destination()
            where = (f"[{host:.253}]" if ":" in host else f"{host:.253}") + f":{port}"
            server = cleanup.enter_context(self._dial(host, port))
            if request.method != "CONNECT":
                relay(client, server, request.encode(host, port, 80))
            elif host not in self._guarded:
                client.sendall(ESTABLISHED)
                relay(client, server, request.rest)
            else:
                # Verify the server's certificate before accepting anything from the client.
                server = cleanup.enter_context(self._verifier.wrap_socket(server, server_hostname=host))
                client.sendall(ESTABLISHED)
                client = cleanup.enter_context(self._guarded[host].context.wrap_socket(client, server_side=True))
                self._forward(read_request(client), client, server, host, port)
        except Denied as denial:
            with self._lock:
                if len(self._denials) < MOST_DENIALS:
                    self._denials[where.encode("ascii", "replace").decode()] = str(denial)
            refuse(client, "403 Forbidden", f"{where}: {denial}")
        except Malformed as fault:
            refuse(client, "400 Bad Request", str(fault))
        except (OSError, UnicodeError) as failure:
            refuse(client, "502 Bad Gateway", f"{where}: {failure}")
        return client

    def _forward(self, request: Request, client: socket.socket, server: socket.socket, host: str, port: int) -> None:
        secrets = request.insert(self._guarded[host].secrets)
        relay(client, server, request.encode(host, port, 443), secrets)

    def _dial(self, host: str, port: int) -> socket.socket:
        """Resolves the host once and connects to the checked addresses, which prevents DNS rebinding."""
        self._rules.check(host, port)
        resolved = [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        failures = []
        for address in self._rules.usable(resolved, port):
            try:
                server = socket.create_connection((address, port), CONNECT_SECONDS)
            except OSError as failure:
                failures.append(failure)
            else:
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return server
        raise failures[0]


def main(setup: dict[str, Any]) -> None:
    threading.stack_size(512 * 1024)
    proxy = Proxy(setup)
    listener = socket.create_server((setup["address"], setup["port"]), backlog=1024)
    threading.Thread(target=proxy.accept, args=(listener,), daemon=True).start()
    print(listener.getsockname()[1], flush=True)
    for _ in sys.stdin:
        print(json.dumps(proxy.take_denials()), flush=True)
