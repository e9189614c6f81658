"""The head of an HTTP/1 request: reading it, and rewriting it for its destination."""
from __future__ import annotations

import base64
import re
import socket
from urllib.parse import quote, urlsplit

from egress_rules import canonical

LONGEST_HEAD = 64 * 1024
REQUEST_LINE = re.compile(r"([A-Z-]+) ([!-~\x80-\xff]+) (HTTP/1\.[01])")
HEADER_LINE = re.compile(r"([!#-'*+.0-9A-Z^-z|~-]+):([^\0\r\n]*)")
HOP_HEADERS = {"host", "connection", "keep-alive", "proxy-connection", "proxy-authorization"}
# Masking anything shorter would damage replies that merely happen to hold it.
SHORTEST_MASKED = 8


class Malformed(Exception):
    """What is wrong with a request."""


class Request:
    def __init__(self, head: bytes, rest: bytes) -> None:
        """rest is whatever was read beyond the head."""
        first, *lines = head.decode("latin-1").split("\r\n")
        match = REQUEST_LINE.fullmatch(first)
        fields = [HEADER_LINE.fullmatch(line) for line in lines]
        if not match or not all(fields):
            raise Malformed("this is not an HTTP/1 request")
        self.method, self.target, self.version = match.groups()
        self.headers = [(field[1], field[2].strip(" \t")) for field in fields if field]
        self.rest = rest

    def destination(self) -> tuple[str, int]:
        """Reads the host and port of a request to a proxy, and leaves only the path as its target."""
        tunnel = self.method == "CONNECT"
        try:
            url = urlsplit("//" + self.target if tunnel else self.target)
            host, port = url.hostname, url.port
        except ValueError:
            host = port = None
        if not host or (port is None if tunnel else url.scheme != "http"):
            raise Malformed("a proxy takes CONNECT host:port, or an http:// URL")
        self.target = (url.path or "/") + ("?" + url.query if url.query else "")
        return canonical(host), 80 if port is None else port

    def insert(self, secrets: dict[str, str]) -> list[bytes]:
        """Puts secrets into the headers and the query, and returns their encoded forms, to mask in the reply."""
        if self.method == "TRACE" or not self.target.startswith("/"):
            raise Malformed("this request cannot carry a credential")
        path, mark, query = self.target.partition("?")
        forms = []
        for placeholder, secret in secrets.items():
            query = query.replace(placeholder, quote(secret, safe=""))
            forms += [secret, quote(secret, safe="")]
            for i, (name, value) in enumerate(self.headers):
                login = _basic_login(value) if name.lower() == "authorization" else ""
                if placeholder in login:
                    forms.append(base64.b64encode(login.replace(placeholder, secret).encode("latin-1")).decode())
                    value = "Basic " + forms[-1]
                self.headers[i] = name, value.replace(placeholder, secret)
        self.target = path + mark + query
        # A compressed reply could not be searched for an echo of the secret.
        self.headers = [header for header in self.headers if header[0].lower() != "accept-encoding"]
        self.headers.append(("Accept-Encoding", "identity"))
        return [form.encode() for form in set(forms) if len(form) >= SHORTEST_MASKED]

    def encode(self, host: str, port: int, usual_port: int) -> bytes:
        """Serializes the request, with Host forced to the allowed host and keep-alive turned off."""
        authority = (f"[{host}]" if ":" in host else host) + ("" if port == usual_port else f":{port}")
        upgrade = any(name.lower() == "upgrade" and value.lower() == "websocket" for name, value in self.headers)
        headers = [("Host", authority), ("Connection", "Upgrade" if upgrade else "close")]
        headers += [header for header in self.headers if header[0].lower() not in HOP_HEADERS]
        lines = [f"{self.method} {self.target} {self.version}", *(f"{name}: {value}" for name, value in headers)]
        return "\r\n".join([*lines, "", ""]).encode("latin-1") + self.rest


def _basic_login(value: str) -> str:
    scheme, _, encoded = value.partition(" ")
    try:
        return base64.b64decode(encoded).decode("latin-1") if scheme.lower() == "basic" else ""
    except ValueError:
        return ""


def read_request(client: socket.socket) -> Request:
    received = b""
    while True:
        head, ended, rest = received.partition(b"\r\n\r\n")
        if len(head) > LONGEST_HEAD + (0 if ended else 3):
            raise Malformed(f"the request's head is longer than {LONGEST_HEAD} bytes")
        if ended:
            return Request(head, rest)
        more = client.recv(16384)
        if not more:
            raise ConnectionAbortedError
        received += more


def refuse(client: socket.socket, status: str, reason: str) -> None:
    body = f"sandq egress proxy: {reason}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    client.sendall(head.encode() + body)
