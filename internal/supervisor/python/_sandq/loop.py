"""The supervisor's life: have a child ready, give it the next step, clean up."""
from __future__ import annotations

import _socket
import os

from . import request, wire
from .channels import Channels
from .children import Children
from .scrub import Scrubber
from .steps import Steps

# Turning the zygote to spawning, and replacing it afterwards, pays only for a run of commands.
# Each replacement doubles the run that it takes, so a mixed batch soon stops trying.
COMMANDS_BEFORE_SPAWNING = 4


class Supervisor:
    def __init__(self, stream: wire.Wire, children: Children, mounts: list[bytes], cpus: float) -> None:
        self._wire = stream
        self._children = children
        self._zygote = children.zygote
        self._scrubber = Scrubber(mounts)
        self._steps = Steps(stream, children, cpus)
        self._commands, self._enough_commands = 0, COMMANDS_BEFORE_SPAWNING

    def serve(self) -> _socket.socket:
        """Returns only in a new zygote, with its socket."""
        children, zygote = self._children, self._zygote
        while True:
            if socket := self._get_ready():
                return socket
            flags, request_size, stdin_size, run_limit, source_name = self._await_request()
            self._commands = self._commands + 1 if flags & wire.SPAWN else 0
            if zygote.spawns and not flags & wire.SPAWN:
                children.end_zygote()
                self._enough_commands *= 2
            child = children.interpreter if flags & wire.CELL else None
            if child:
                child.empty_inputs()
            else:
                children.await_start()
                if not (zygote.child_pid or zygote.spawns) and (socket := zygote.ask_for_child()):
                    return socket
                if not (children.await_start() or zygote.spawns):
                    self._refuse(request_size + stdin_size)
                    continue
                child = Channels(zygote.child_pid, flags)
            self._wire.receive_into(child.request, request_size)
            self._wire.receive_into(child.stdin, stdin_size)
            self._steps.run(child, flags, run_limit)
            if flags & wire.SCRUB:
                self._scrub(source_name.rstrip(b"\0"))
            self._wire.end_step()

    def _get_ready(self) -> _socket.socket | None:
        zygote = self._zygote
        if zygote.child_pid or zygote.starting or zygote.spawns:
            return None
        if zygote.pid and self._commands >= self._enough_commands:
            zygote.turn_to_spawning()
            return None
        return zygote.ask_for_child()

    def _await_request(self) -> tuple[int, int, int, float, bytes]:
        while True:
            if not self._wire.has_backlog():
                self._await_input()
            kind, flags, request_size, stdin_size, run_limit, source_name = self._wire.read_header()
            if kind == wire.SERIES:
                self._wire.receive_series(request_size)
            elif kind == wire.RUN:  # a STOP here came after its step's end
                self._children.reap()
                return flags, request_size, stdin_size, run_limit, source_name

    def _await_input(self) -> None:
        while True:
            for fd, _ in self._children.poll.poll():
                if fd == self._wire.incoming:
                    return
                self._children.attend(fd)

    def _refuse(self, unread: int) -> None:
        sink = os.open(os.devnull, os.O_WRONLY)
        self._wire.receive_into(sink, unread)
        os.close(sink)
        self._wire.queue(wire.REPORT, request.NOT_PREPARED + b"earlier jobs' processes have used up the budget")
        self._wire.queue(wire.EXIT, wire.ENDING.pack(wire.EXITED, 0, 0, 0, 0, 0))
        self._wire.drop_backlog()
        self._wire.end_step()

    def _scrub(self, source_name: bytes) -> None:
        if self._zygote.pid and not self._scrubber.is_like_us(self._zygote.pid):
            self._children.kill_all()
        clean = self._scrubber.quickly(source_name)
        if not clean:
            self._wire.flush()  # the verdict must get out even if this scrub kills the container
            clean = self._scrubber.thoroughly()
        if not clean:
            self._wire.drop_backlog()
        self._wire.queue(wire.CLEAN, b"\1" if clean else b"\0")
