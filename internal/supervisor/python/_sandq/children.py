"""PID 1's account of which of its descendants live, and how the running one ended."""
from __future__ import annotations

import os
import select
import time

from . import linux, news, processes, wire
from .channels import Channels
from .zygote import Zygote


class Children:
    def __init__(self, stream: wire.Wire, signals: int, zygote: Zygote) -> None:
        self._wire = stream
        self._signals = signals
        self.zygote = zygote
        self.interpreter: Channels | None = None
        self.running: Channels | None = None
        self.ended: processes.Ending | None = None
        self.poll = select.poll()
        for fd in stream.incoming, signals, zygote.news:
            self.poll.register(fd, select.POLLIN)

    def follow(self, child: Channels) -> None:
        self.running, self.ended = child, None
        self.poll.register(child.stdout, select.POLLIN)
        self.poll.register(child.stderr, select.POLLIN)

    def attend(self, fd: int) -> None:
        """Handles what is not the running step's output: a death, or a daemon's output."""
        if fd == self.zygote.news:
            self._hear()
        elif fd == self._signals:
            self.reap()
        elif fd in linux.private and linux.has_input(fd) and not self._wire.discard(fd):
            self.poll.unregister(fd)
            linux.release(fd)

    def pause(self, seconds: float) -> None:
        """Sleeps, unless a process ends first."""
        select.select([self.zygote.news, self._signals], [], [], seconds)

    def await_news(self) -> None:
        self.pause(0.01)
        self.reap()

    def await_start(self) -> int:
        """Returns the pid of the zygote's child, or zero if it has none."""
        while self.zygote.starting:
            self.await_news()
        return self.zygote.child_pid

    def end_zygote(self) -> None:
        self.zygote.kill()
        while self.zygote.pid:
            self.await_news()

    def kill_all(self) -> float:
        """Ends every process, and returns the CPU seconds of all but the zygote."""
        seconds = processes.kill_all(uncounted=self.zygote.pid)
        self.zygote.forget()
        return seconds

    def kill_survivors(self) -> float:
        # A survivor descends from a child of PID 1 or the zygote, which stays listed until it is reaped.
        return 0 if processes.others(None) in ([], [self.zygote.pid]) else self.kill_all()

    def sweep(self, mark: int) -> None:
        processes.kill_marked(mark)
        until = time.monotonic() + 1
        while processes.others(mark) and time.monotonic() < until:
            self.await_news()

    def dismiss(self, child: Channels, daemons: bool) -> None:
        """Closes a dead child's descriptors. Its daemons may go on writing, so their output is drained."""
        child.close_inputs()
        if child is self.interpreter:
            self.interpreter = None
        if not daemons:
            for fd in child.stdout, child.stderr:
                self.poll.unregister(fd)
                linux.release(fd)

    def reap(self) -> None:
        self._hear()
        if not linux.has_input(self._signals):
            return
        self._wire.discard(self._signals)
        for pid, status, usage in processes.changes():
            if pid == self.zygote.pid and os.WIFSTOPPED(status):
                self.zygote.kill()
            elif pid == self.zygote.pid:
                self._bury_zygote()
            elif not os.WIFSTOPPED(status):
                self._note_death(pid, (status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss))

    def _hear(self) -> None:
        pid, ending = self.zygote.hear()
        if self.running and not self.running.pid:
            self.running.pid = pid
        if ending:
            self._note_death(pid, ending)

    def _bury_zygote(self) -> None:
        self._hear()
        orphan, running = self.zygote.child_pid, self.running
        if running and self.zygote.spawns and self.zygote.starting:  # the command killed it before it could tell
            orphan = running.pid = processes.eldest()
        self.zygote.forget()
        if not (running and orphan == running.pid):
            processes.send(orphan, linux.SIGKILL)
        elif not self.ended and not os.path.exists(f"/proc/{orphan}"):
            self.ended = news.last_ending() if orphan else (linux.SIGKILL, 0, 0)

    def _note_death(self, pid: int, ending: processes.Ending) -> None:
        if self.running and pid == self.running.pid:
            self.ended = ending
        elif self.interpreter and pid == self.interpreter.pid:
            self.dismiss(self.interpreter, daemons=True)
