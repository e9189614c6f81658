"""Loads a program as the module __test__ and runs its unittest classes, as BigCodeBench does.

Stdin has the token's line, a line with the classes' names, and the program.
"""
import io
import linecache
import os
import sys
import tempfile
import traceback
import types
import unittest
from typing import List, Tuple

NAME = "__test__"


class Quiet(io.StringIO):
    def read(self, *size: object) -> str:
        raise OSError("there is no input")

    readline = readlines = read  # type: ignore[assignment]


def run(source: str, classes: List[str]) -> Tuple[str, str, str]:
    """Returns the outcome, with the counts if the tests ran; a message; and the details."""
    module = sys.modules[NAME] = types.ModuleType(NAME)
    vars(module).update(__file__=NAME + ".py", sys=sys, os=os, environ=os.environ)
    linecache.cache[NAME + ".py"] = (len(source), None, source.splitlines(True), NAME + ".py")
    setattr(unittest, "main", lambda *args, **options: None)  # it would run them as __main__'s, and exit
    suite, result = unittest.TestSuite(), unittest.TestResult()
    try:
        exec(compile(source, NAME + ".py", "exec", dont_inherit=True), vars(module))
        for name in classes:
            found = getattr(module, name)
            if isinstance(found, type) and issubclass(found, unittest.TestCase):
                suite.addTests(unittest.TestLoader().loadTestsFromTestCase(found))
        total = suite.countTestCases()
        suite.run(result)
    except BaseException as error:
        outcome = (
            "compile_failed" if isinstance(error, SyntaxError) else "wrong_answer" if isinstance(error, AssertionError)
            else "exited_early" if isinstance(error, SystemExit) else "runtime_error")
        trace = error.__traceback__ and error.__traceback__.tb_next
        lines = traceback.format_exception(type(error), error, trace)
        return outcome, f"{type(error).__name__}: {error}", "".join(lines)
    issues = result.failures + result.errors
    if not issues and result.testsRun <= len(result.skipped):
        return f"exited_early 0 {total}", "no test ran to its end", ""
    if not issues:
        return f"passed {total} {total}", "", ""
    failed = {getattr(test, "test_case", test).id() for test, _ in issues if isinstance(test, unittest.TestCase)}
    test, details = issues[0]
    said = [line for line in details.splitlines()[1:] if line[:1].strip()]
    outcome = "wrong_answer" if result.failures else "runtime_error"
    passed = max(0, result.testsRun - len(failed))
    return f"{outcome} {passed} {total}", f"{str(test).split()[0]}: {''.join(said[:1])}", details


def main() -> None:
    with open(0, "rb", closefd=False) as stdin:
        token, classes, source = stdin.readline(), stdin.readline().decode().split(), stdin.read().decode()
    write, leave, getpid, pid = os.write, os._exit, os.getpid, os.getpid()
    report, errors, nowhere = os.dup(1), os.dup(2), os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    sys.stdin = Quiet()
    os.chdir(tempfile.mkdtemp())
    os.environ.update(MPLBACKEND="Agg", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", TZ="UTC")
    outcome, message, details = run(source, classes)
    if getpid() == pid:
        write(report, token + f"{outcome}\n{message[:1000]}".encode(errors="replace"))
        write(errors, details[:8000].encode(errors="replace"))
    leave(0 if outcome.startswith("passed") else 1)  # without waiting for the sample's threads


main()
