"""The supervisor's life: have a child forked, hand it a step, watch it, clean up."""
from __future__ import annotations

import os
import select
import time

from . import linux, processes, wire
from .cgroup import Counters
from .channels import Channels
from .child import NOT_PREPARED, PLAIN, Program
from .clock import RunClock
from .scrub import Scrubber
from .zygote import Zygote

# Output waits this long for the exit, so that a short step is one message.
LINGER = 0.02
# An interrupted cell has this long to stop before its interpreter is killed.
INTERRUPT_GRACE = 1.0
# All that a pipe can hold, so that a daemon's flood cannot prolong a step.
LAST_READS = 17


class Supervisor:
    def __init__(self, stream: wire.Wire, child_signals: int, mounts: list[bytes], cpus: float) -> None:
        self._wire = stream
        self._child_signals = child_signals
        self._zygote = Zygote()
        self._scrubber = Scrubber(mounts)
        self._cpus = cpus
        self._counters = Counters()
        self._mark = processes.FIRST_MARK
        self._interpreter: Channels | None = None
        self._running: Channels | None = None
        # The running child's wait status, CPU seconds and peak KiB, once it has ended.
        self._ended: tuple[int, float, int] | None = None
        self._poll = select.poll()
        for fd in stream.incoming, child_signals, self._zygote.news:
            self._poll.register(fd, select.POLLIN)

    def serve(self) -> Program:
        """Returns only in a child that is to run a Python program."""
        zygote = self._zygote
        while True:
            if not (zygote.child_pid or zygote.forking) and (program := zygote.ask_for_child()):
                return program
            flags, request_size, stdin_size, run_limit, source_name = self._await_request()
            child = self._interpreter if flags & wire.CELL else None
            if child:
                os.ftruncate(child.request, 0)
                os.ftruncate(child.stdin, 0)
            else:
                self._await_spare()
                if not zygote.child_pid and (program := zygote.ask_for_child()):
                    return program
                if not self._await_spare():
                    self._refuse(request_size + stdin_size)
                    continue
                child = Channels(flags)
                child.pid = zygote.child_pid
            self._wire.receive_into(child.request, request_size)
            self._wire.receive_into(child.stdin, stdin_size)
            self._run(child, flags, run_limit)
            if flags & wire.SCRUB:
                self._scrub(source_name.rstrip(b"\0"))
            self._wire.flush()

    def _await_spare(self) -> bool:
        while self._zygote.forking:
            self._await_news()
        return self._zygote.child_pid != 0

    def _await_request(self) -> tuple[int, int, int, float, bytes]:
        while True:
            for fd, _ in self._poll.poll():
                if fd != self._wire.incoming:
                    self._attend(fd)
                    continue
                kind, flags, request_size, stdin_size, run_limit, source_name = self._read_header()
                if kind == wire.RUN:  # a STOP here came after its step's end
                    self._reap()
                    return flags, request_size, stdin_size, run_limit, source_name

    def _read_header(self) -> tuple[int, int, int, int, float, bytes]:
        return wire.REQUEST.unpack(self._wire.read(wire.REQUEST.size))  # type: ignore[return-value]

    def _refuse(self, unread: int) -> None:
        sink = os.open(os.devnull, os.O_WRONLY)
        self._wire.receive_into(sink, unread)
        os.close(sink)
        self._wire.queue(wire.REPORT, NOT_PREPARED + b"earlier jobs' processes have used up the budget")
        self._wire.queue(wire.EXIT, wire.ENDING.pack(wire.EXITED, 0, 0, 0, 0, 0))
        self._wire.flush()

    def _run(self, child: Channels, flags: int, run_limit: float) -> None:
        self._mark -= 1
        mark = self._mark if flags & wire.RETAIN else None
        self._running, self._ended = child, None
        self._poll.register(child.stdout, select.POLLIN)
        self._poll.register(child.stderr, select.POLLIN)
        oom_kills = self._counters.oom_kills()
        clock = RunClock(run_limit, self._counters, self._cpus, mark) if run_limit else None
        started = time.monotonic()
        notes = self._start(child, flags, (mark or 0).to_bytes(8, "little"))

        cause = self._watch(child, clock, bool(flags & wire.LIVE))
        wall = time.monotonic() - started
        if cause != wire.EXITED:
            self._stop(child, mark)
        status, cpu, peak = self._ended or (0, 0.0, 0)
        if mark is None:
            cpu += self._kill_the_rest()
        elif child is not self._interpreter and (cause != wire.EXITED or flags & wire.SWEEP):
            self._sweep(mark)

        self._relay_the_rest(child)
        if (status or cause != wire.EXITED) and self._counters.oom_kills() > oom_kills:
            notes |= wire.OUT_OF_MEMORY
        self._running = None
        if self._ended is None:
            notes |= wire.INTERPRETER_ALIVE
        else:
            self._dismiss(child, daemons=mark is not None)
        self._wire.queue(wire.EXIT, wire.ENDING.pack(cause, notes, status, wall, cpu, peak))

    def _start(self, child: Channels, flags: int, mark: bytes) -> int:
        if child is self._interpreter:
            os.write(child.ring, mark)
            return 0
        self._zygote.hand_over(PLAIN if child.plain else mark, child.theirs)
        if not flags & wire.CELL:
            return 0
        self._interpreter = child
        self._zygote.kill()  # it would wait for this child for ever
        while self._zygote.pid:
            self._await_news()
        return wire.NEW_INTERPRETER

    def _kill_the_rest(self) -> float:
        # A survivor descends from a child of PID 1 or the zygote, which stays listed until it is reaped.
        if processes.others(None) in ([], [self._zygote.pid]):
            return 0
        seconds = processes.kill_all(uncounted=self._zygote.pid)
        self._zygote.forget()
        return seconds

    def _watch(self, child: Channels, clock: RunClock | None, live: bool, until: float = float("inf")) -> int:
        """Relays output until the step ends, and says what ended it."""
        flush_at = never = float("inf")
        while True:
            wake_at = min(until, flush_at, clock.due if clock else never)
            events = self._poll.poll(None if wake_at == never else max(0, wake_at - time.monotonic()) * 1000)
            stop = False
            for fd, _ in events:
                if fd == self._wire.incoming:
                    stop = self._read_header()[0] == wire.STOP
                elif fd == child.stdout or fd == child.stderr:
                    if self._wire.relay(wire.STDOUT if fd == child.stdout else wire.STDERR, fd) < 512:
                        # Let small writes gather, rather than wake for each; an exit ends the pause.
                        select.select([self._zygote.news, self._child_signals], [], [], 0.0005)
                else:
                    self._attend(fd)
            if self._ended or (child is self._interpreter and child.has_reported()):
                return wire.EXITED
            now = time.monotonic()
            if stop or now >= until:
                return wire.STOPPED
            if clock and now >= clock.due and clock.used_up(now):
                return wire.RUN_LIMIT
            if self._wire.unsent and (live or now >= flush_at):
                self._wire.flush()
            flush_at = min(flush_at, now + LINGER) if self._wire.unsent else never

    def _stop(self, child: Channels, mark: int | None) -> None:
        if child is self._interpreter and mark is not None:
            processes.send(child.pid, linux.SIGINT)
            processes.kill_marked(mark, spare=child.pid)
            until = time.monotonic() + INTERRUPT_GRACE
            while time.monotonic() < until:
                if self._watch(child, None, False, until) == wire.EXITED:
                    return
        processes.send(child.pid, linux.SIGKILL)
        if mark is not None:
            processes.kill_marked(mark)
        while self._ended is None:
            self._await_news()

    def _sweep(self, mark: int) -> None:
        processes.kill_marked(mark)
        until = time.monotonic() + 1
        while processes.others(mark) and time.monotonic() < until:
            self._await_news()

    def _await_news(self) -> None:
        select.select([self._zygote.news, self._child_signals], [], [], 0.01)
        self._reap()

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

    def _attend(self, fd: int) -> None:
        """Handles what is not the running step's: a death, or a daemon's output."""
        if fd == self._zygote.news:
            self._hear()
        elif fd == self._child_signals:
            self._reap()
        elif fd in linux.private and linux.has_input(fd) and not self._wire.discard(fd):
            self._poll.unregister(fd)
            linux.release(fd)

    def _hear(self) -> None:
        pid = self._zygote.child_pid
        if ending := self._zygote.hear():
            self._note_death(pid, ending)

    def _reap(self) -> None:
        self._hear()
        if not linux.has_input(self._child_signals):
            return
        self._wire.discard(self._child_signals)
        for pid, status, usage in processes.changes():
            if pid == self._zygote.pid and os.WIFSTOPPED(status):
                self._zygote.kill()
            elif pid == self._zygote.pid:
                self._bury_zygote()
            elif not os.WIFSTOPPED(status):
                self._note_death(pid, (status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss))

    def _bury_zygote(self) -> None:
        self._hear()
        orphan = self._zygote.child_pid
        self._zygote.forget()
        if orphan and not (self._running and orphan == self._running.pid):
            processes.send(orphan, linux.SIGKILL)
        elif orphan and not self._ended and not os.path.exists(f"/proc/{orphan}"):
            self._ended = (linux.SIGKILL, 0, 0)  # the job had it killed before it could tell

    def _note_death(self, pid: int, ending: tuple[int, float, int]) -> None:
        if self._running and pid == self._running.pid:
            self._ended = ending
        elif self._interpreter and pid == self._interpreter.pid:
            self._dismiss(self._interpreter, daemons=True)

    def _dismiss(self, child: Channels, daemons: bool = False) -> None:
        """Closes a dead child's descriptors. Its daemons may go on writing, so their output is drained."""
        child.close_inputs()
        if child is self._interpreter:
            self._interpreter = None
        if not daemons:
            for fd in child.stdout, child.stderr:
                self._poll.unregister(fd)
                linux.release(fd)

    def _scrub(self, source_name: bytes) -> None:
        if self._zygote.pid and not self._scrubber.is_like_us(self._zygote.pid):
            processes.kill_all(uncounted=self._zygote.pid)
            self._zygote.forget()
        clean = self._scrubber.quickly(source_name)
        if not clean:
            self._wire.flush()  # the verdict must get out even if this scrub kills the container
            clean = self._scrubber.thoroughly()
        self._wire.queue(wire.CLEAN, b"\1" if clean else b"\0")
