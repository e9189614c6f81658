"""Copying bytes both ways between two sockets, as they come."""
from __future__ import annotations

import select
import socket
import ssl
from typing import Sequence

CHUNK = 32 * 1024
IDLE_MS = 3600 * 1000
# How long bytes that may be the start of a secret wait for the rest of it.
HOLD_MS = 1000


class Mask:
    """Blanks secrets out of a stream, keeping its length, even if they arrive in pieces."""

    def __init__(self, secrets: Sequence[bytes]) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)
        self.held = b""

    def feed(self, data: bytes) -> bytes:
        data = self.held + data
        for secret in self._secrets:
            data = data.replace(secret, b"*" * len(secret))
        cut = min((_unfinished(data, secret) for secret in self._secrets), default=len(data))
        self.held = data[cut:]
        return data[:cut]

    def release(self) -> bytes:
        held, self.held = self.held, b""
        return held


def _unfinished(data: bytes, secret: bytes) -> int:
    """The index of the longest suffix of data that is a prefix of the secret, or len(data)."""
    at = data.find(secret[:1], max(0, len(data) - len(secret)))
    while at >= 0 and not secret.startswith(data[at:]):
        at = data.find(secret[:1], at + 1)
    return len(data) if at < 0 else at


class Flow:
    """One direction. It reads no more until it has written what it has."""

    def __init__(self, source: socket.socket, sink: socket.socket, pending: bytes, mask: Mask) -> None:
        self.source, self.sink, self.pending, self.mask = source, sink, pending, mask
        self._ended = False
        self.done = False

    def advance(self) -> tuple[int, int] | None:
        """Takes one step, or returns the descriptor and event that it must wait for."""
        peer, event = (self.sink, select.POLLOUT) if self.pending else (self.source, select.POLLIN)
        try:
            if self.pending:
                self.pending = self.pending[peer.send(self.pending):]
            elif not self._ended:
                data = peer.recv(CHUNK)
                self._ended = not data
                self.pending = self.mask.feed(data) if data else self.mask.release()
            else:
                self.done = True
        except ssl.SSLWantReadError:
            return peer.fileno(), select.POLLIN
        except ssl.SSLWantWriteError:
            return peer.fileno(), select.POLLOUT
        except BlockingIOError:
            return peer.fileno(), event
        except OSError:  # the other direction may still have a reply to deliver
            self.done = True
        return None


def relay(client: socket.socket, server: socket.socket, first: bytes, secrets: Sequence[bytes] = ()) -> None:
    """Sends first to the server, then copies until the server has finished."""
    client.setblocking(False)
    server.setblocking(False)
    up, down = Flow(client, server, first, Mask(())), Flow(server, client, b"", Mask(secrets))
    flows = [up, down]
    while not down.done:
        if up.done and up in flows:
            flows.remove(up)
            # An HTTPS client that hangs up wants no reply. Bytes still pending mean that the server stopped reading.
            if isinstance(client, ssl.SSLSocket) and not up.pending:
                return
            _half_close(server)
        waits = [flow.advance() for flow in flows]
        if None in waits:
            continue
        events: dict[int, int] = {}
        for descriptor, event in filter(None, waits):
            events[descriptor] = events.get(descriptor, 0) | event
        poll = select.poll()
        for descriptor, event in events.items():
            poll.register(descriptor, event)
        holding = down.mask.held and not down.pending
        if not poll.poll(HOLD_MS if holding else IDLE_MS):
            if not holding:
                return
            down.pending = down.mask.release()


def _half_close(peer: socket.socket) -> None:
    try:
        socket.socket.shutdown(peer, socket.SHUT_WR)
    except OSError:
        pass


def linger(client: socket.socket) -> None:
    """Ends a connection in good order. Closing it with input unread would reset it, and could lose the reply."""
    if isinstance(client, ssl.SSLSocket):
        client.setblocking(False)
        try:
            client.unwrap()
        except OSError:
            pass  # our close_notify is sent; the peer's is not needed
    _half_close(client)
    client.settimeout(1)
    for _ in range(256):
        if not socket.socket.recv(client, CHUNK):
            return
