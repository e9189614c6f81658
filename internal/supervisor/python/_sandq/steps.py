"""One step, from the handing over of its files to the frame that says how it ended."""
from __future__ import annotations

import os
import time

from . import linux, processes, wire
from .cgroup import Counters
from .channels import Channels
from .child import PLAIN
from .children import Children
from .clock import RunClock

NEVER = float("inf")
# Frames wait this long for others, so that a short step, or several of a series, make one message.
LINGER = 0.05
# An interrupted cell has this long to stop before its interpreter is killed.
INTERRUPT_GRACE = 1.0
# All that a pipe can hold, so that a daemon's flood cannot prolong a step.
LAST_READS = 17


class Steps:
    def __init__(self, stream: wire.Wire, children: Children, cpus: float) -> None:
        self._wire = stream
        self._children = children
        self._cpus = cpus
        self._counters = Counters()
        self._mark = processes.FIRST_MARK

    def run(self, child: Channels, flags: int, run_limit: float) -> None:
        children = self._children
        self._mark -= 1
        mark = self._mark if flags & wire.RETAIN else None
        children.follow(child)
        oom_kills = self._counters.oom_kills()
        clock = RunClock(run_limit, self._counters, self._cpus, mark) if run_limit else None
        started = time.monotonic()
        notes = self._start(child, flags, (mark or 0).to_bytes(8, "little"))

        cause = self._watch(child, clock, bool(flags & wire.LIVE))
        wall = time.monotonic() - started
        if cause != wire.EXITED:
            self._stop(child, mark)
        status, cpu, peak = children.ended or (0, 0.0, 0)
        if mark is None:
            cpu += children.kill_survivors()
        elif child is not children.interpreter and (cause != wire.EXITED or flags & wire.SWEEP):
            children.sweep(mark)

        self._relay_the_rest(child)
        if (status or cause != wire.EXITED) and self._counters.oom_kills() > oom_kills:
            notes |= wire.OUT_OF_MEMORY
        children.running = None
        if children.ended is None:
            notes |= wire.INTERPRETER_ALIVE
        else:
            children.dismiss(child, daemons=mark is not None)
        self._wire.queue(wire.EXIT, wire.ENDING.pack(cause, notes, status, wall, cpu, peak))

    def _start(self, child: Channels, flags: int, mark: bytes) -> int:
        children = self._children
        if child is children.interpreter:
            os.write(child.ring, mark)
            return 0
        children.zygote.hand_over(PLAIN if child.plain else mark, child.theirs)
        if not flags & wire.CELL:
            return 0
        children.interpreter = child
        children.end_zygote()  # it would wait for this child for ever
        return wire.NEW_INTERPRETER

    def _watch(self, child: Channels, clock: RunClock | None, live: bool, until: float = NEVER) -> int:
        """Relays output until the step ends, and says what ended it."""
        children, stream = self._children, self._wire
        while True:
            wake_at = min(until, stream.unsent_since + LINGER, clock.due if clock else NEVER)
            events = children.poll.poll(None if wake_at == NEVER else max(0, wake_at - time.monotonic()) * 1000)
            stop = False
            for fd, _ in events:
                if fd == stream.incoming:
                    stream.drop_backlog()
                    stop = stream.read_header()[0] == wire.STOP
                elif fd == child.stdout or fd == child.stderr:
                    if stream.relay(wire.STDOUT if fd == child.stdout else wire.STDERR, fd) < 512:
                        children.pause(0.0005)  # let small writes gather, rather than wake for each
                else:
                    children.attend(fd)
            if children.ended or (child is children.interpreter and child.has_reported()):
                return wire.EXITED
            now = time.monotonic()
            if stop or now >= until:
                return wire.STOPPED
            if clock and now >= clock.due and clock.used_up(now):
                return wire.RUN_LIMIT
            if live or now >= stream.unsent_since + LINGER:
                stream.flush()

    def _stop(self, child: Channels, mark: int | None) -> None:
        children = self._children
        if child is children.interpreter and mark is not None:
            processes.send(child.pid, linux.SIGINT)
            processes.kill_marked(mark, spare=child.pid)
            until = time.monotonic() + INTERRUPT_GRACE
            while time.monotonic() < until:
                if self._watch(child, None, False, until) == wire.EXITED:
                    return
        children.await_start()
        if children.ended is None:
            processes.send(child.pid, linux.SIGKILL)
        if mark is not None:
            processes.kill_marked(mark)
        while children.ended is None:
            children.await_news()

    def _relay_the_rest(self, child: Channels) -> None:
        for kind, fd in (wire.STDOUT, child.stdout), (wire.STDERR, child.stderr):
            for _ in range(LAST_READS):
                if not linux.has_input(fd):
                    break
                self._wire.relay(kind, fd)
        if child.has_reported():
            os.lseek(child.request, 1, os.SEEK_SET)
            while self._wire.relay(wire.REPORT, child.request):
                pass
