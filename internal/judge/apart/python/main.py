"""Runs a sample's tests, by default in a process that the sample cannot reach.

Stdin is a byte that says where the sample runs, and then the job as JSON. Stderr carries the report, and whatever is
printed on either stream goes to stdout.
"""
from __future__ import annotations

import _signal  # type: ignore  # signal itself imports enum, which is slow
import ctypes
import io
import os
import sys
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from asserts import NOTE_ASSERT, TOP_LEVEL_TEST, TopLevelTest, compile_tests
from collect import run_defined_tests
from handles import SAMPLE_FILE, TESTS_FILE
from link import Link, TestsLink, from_json, leave
from minipytest import pytest_module, tests_defined
from names import Imports, Names, SolutionModule
from report import Report, TestsDefined
from together import SharedSample

APART = b"A"
PR_SET_DUMPABLE = 4
libc = ctypes.PyDLL(None)
prctl, libc_fork = libc.prctl, libc.fork


def is_read_only(folder: str) -> bool:
    return folder.startswith("/") and os.access(folder, os.R_OK) and not os.access(folder, os.W_OK)


LIBRARY = os.path.dirname(os.__file__)
# Found as the harness loads, and so once for many jobs.
READ_ONLY_FOLDERS = list(filter(is_read_only, globals().get("__search_path__", sys.path)))


def close_stdin() -> None:
    """Reading it then raises OSError, as under the benchmarks' own judges."""
    os.close(0)
    os.set_inheritable(os.open(os.devnull, os.O_WRONLY), True)


def fork() -> int:
    """Spares both processes the pages that os.fork's repairs touch, where there is no thread or seed to repair."""
    if "threading" in sys.modules or type(sys.modules.get("random")) is ModuleType:
        return os.fork()
    pid: int = libc_fork()
    if pid < 0:
        raise OSError("the sample's process cannot be started")
    return pid


class SampleProcess:
    """Forked before the tests are read, so that they are nowhere in its memory."""

    def __init__(self, reports: int) -> None:
        requests, self.outgoing = os.pipe()
        self.incoming, answers = os.pipe()
        self.pid = fork()
        if self.pid == 0:
            try:
                for fd in reports, self.outgoing, self.incoming:
                    os.close(fd)
                close_stdin()
                prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)  # or its own /proc/self would be closed to it
                Link(requests, answers).serve()
            finally:
                leave(1)
        os.close(requests)
        os.close(answers)

    def stop(self) -> int:
        os.kill(self.pid, _signal.SIGKILL)  # a process that is already on its way out keeps its status
        return os.waitpid(self.pid, 0)[1]

    def leave(self, status: int) -> NoReturn:
        self.stop()  # so that its time and memory count
        leave(status)

    def broken(self, report: Report, garbled: bool) -> NoReturn:
        status = self.stop()
        report.stops_on_failure = False
        if garbled:
            report.record("raised", "the program wrote over its answer to the tests")
        elif os.WIFSIGNALED(status):
            report.record("raised", f"the program was killed by signal {os.WTERMSIG(status)}")
        else:
            report.record("unfinished", "the program exited before its tests ended")
        report.send()
        leave(1)


def guard_imports(modules: dict[str, str]) -> bool:
    """Returns whether the standard library is among the folders that the sample cannot write in."""
    protected = LIBRARY in READ_ONLY_FOLDERS
    folders = READ_ONLY_FOLDERS if protected else sys.path.copy()
    for index, finder in enumerate(sys.meta_path):
        if getattr(finder, "__name__", "") == "PathFinder":
            sys.meta_path[index] = Imports(finder, folders, modules)
    return protected


def run_tests(job: dict[str, Any], process: SampleProcess | None, report: Report) -> None:
    source = job["tests"].lstrip("\ufeff")
    try:
        code, top_level = compile_tests(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        report.say("unusable", f"{type(error).__name__}: {error}")
        return
    defines_tests = "def test" in source or "TestCase" in source
    # A script's own main block runs, where it is the only way to its tests.
    module = ModuleType("__main__")
    if defines_tests:
        module.__name__ = "test_solution" if process else "solution"  # mocks look for the sample's names by __name__
    if "pytest" in source:
        sys.modules["pytest"] = pytest_module()
    if "unittest" in source:
        setattr(__import__("unittest"), "main", tests_defined)
    report.say("begin", process is not None and guard_imports(job["modules"]))
    report.say("plan", top_level)
    report.begin("solution")
    if process:
        own_modules = {module.__name__, *job["modules"]}
        link = TestsLink(process.incoming, process.outgoing, source, own_modules, report.note_use,
                         partial(process.broken, report))
        sample = link.ask("load", job["code"])
        names = Names(source, partial(link.ask, "getattr", sample))
        sys.modules["solution"] = SolutionModule(sample, names, vars(module))
        sys.modules.setdefault(module.__name__, module)
    else:
        shared = SharedSample(job["code"], report)
        names = Names(source, shared.look_up)
        solution, import_module = SolutionModule(shared.module, names, vars(module)), __import__
        names["__import__"] = lambda name, *args, **named: (
            solution if name == "solution" else import_module(name, *args, **named))
    names[NOTE_ASSERT], names[TOP_LEVEL_TEST] = report.note_assert, partial(TopLevelTest, report)
    vars(module).update(__builtins__=names, __file__=TESTS_FILE)
    report.name, report.used_sample = "tests", False
    try:
        exec(code, vars(module))
    except TestsDefined:
        pass
    if defines_tests:
        run_defined_tests(vars(module), top_level, report)


def main() -> None:
    # A process that is not dumpable cannot be read or traced, even by its own user; nor can its descriptors be opened.
    if prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        raise OSError("the tests' process cannot be made unreadable")
    reports = os.dup(2)
    os.dup2(1, 2)
    sys.stdout.reconfigure(write_through=False)  # type: ignore  # a sample that prints much must not be slow for it
    process = SampleProcess(reports) if os.pread(0, 1, 0) == APART else None
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)  # a test could catch KeyboardInterrupt, and go on
    job = from_json(os.pread(0, os.lseek(0, 0, os.SEEK_END), 1).decode())[0]
    close_stdin()
    report = Report(reports, job["token"], job["stop_on_failure"], {SAMPLE_FILE: job["code"], TESTS_FILE: job["tests"]})
    if process:
        setattr(report, "leave", process.leave)
    try:
        run_tests(job, process, report)
    except BaseException as error:
        report.fail(error)
    report.finish()


def rehearse() -> None:
    """Fills Python's caches and binds its C functions in the zygote, where that is done once for every job."""
    tests = "def check(f):\n    assert f([1, 2.5], ('a',)) == [1, 2.5]\n    assert abs(f(-1, {1: None})) < 2\ncheck(f)"
    for _ in range(20):
        report = Report(-1, "", False, {})
        setattr(report, "send", lambda: None)
        link = RehearsedLink(-1, -1, tests, set(), report.note_use, lambda _: leave(1))
        names = Names(tests, partial(link.ask, "getattr", link.ask("load", "def f(x, y): return x")))
        names[NOTE_ASSERT], names[TOP_LEVEL_TEST] = report.note_assert, partial(TopLevelTest, report)
        exec(compile_tests(tests)[0], {"__builtins__": names})
    del sys.modules["solution"]


class RehearsedLink(TestsLink):
    """Has the sample's end in the same process."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.other = Link(-1, -1)
        self.other.stdout = io.StringIO()
        setattr(self.other, "write", self.pending.extend)

    def write(self, data: bytes) -> None:
        self.other.pending += data
        self.other.answer(*self.other.receive()[1:])


if __name__ == "__main__":
    main()
else:
    rehearse()
