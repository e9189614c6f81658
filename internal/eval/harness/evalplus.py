"""Calls a function on EvalPlus's base and plus inputs, each suite in a process of its own.

Stdin has four lines of JSON: the allowances (null for the reference), the task, and the two
suites. Stdout has a line for each call: its kind, digest, numbers, text and, for the reference,
CPU time, between tabs. "finished", "timeout" or "paused" ends each suite.
"""
import io
import json
import mmap
import os
import select
import signal
import sys
import time
from typing import Any, Dict, List, Optional

from evalplus_rules import ACCEPTS, CONVERSIONS, comparable
from evalplus_values import describe, is_floats, numbers, one_line

POLL_SECONDS = 0.05
# Describing results is our work and has its own clock, which runs this much slower.
DESCRIBING_DISCOUNT = 4
REFERENCE_BYTES = 64 << 20


class Discard(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)

    def read(self, *size: object) -> str:
        raise OSError("there is no input")

    readline = readlines = read  # type: ignore[assignment]


def failure(kind: str, error: BaseException, outcome: str = "") -> bytes:
    return f"{kind}\t{outcome}\t\t{one_line(ascii(error), 140)}\n".encode()


def own_seconds(pid: int) -> float:
    """Reads a clock that stands still while the process waits for a CPU."""
    try:
        with open(f"/proc/{pid}/schedstat", "rb") as file:
            return time.monotonic() - int(file.read().split()[1]) / 1e9
    except (OSError, IndexError):
        return time.monotonic()


class Suite:
    def __init__(self, task: Dict[str, Any], inputs: List[Any], allowance: Optional[Dict[str, Any]]) -> None:
        self.task, self.inputs, self.is_reference = task, inputs, allowance is None
        self.allowance = allowance or {
            "seconds": {}, "numbers_from": 0 if task["tolerance"] else len(inputs), "bytes": REFERENCE_BYTES,
        }
        # Shared with the child, so that its lines outlive it. The first byte is its state.
        self.lines = mmap.mmap(-1, 1 + self.allowance["bytes"])
        self.seconds_left: float = self.allowance.get("pause_after") or task["suite_seconds"]

    def written(self) -> bytes:
        end = self.lines.find(b"\0", 1)
        return self.lines[1:max(1, self.lines.rfind(b"\n", 1, len(self.lines) if end < 0 else end) + 1)]

    def run(self) -> bytes:
        output = b""
        while True:
            self.lines[0:1] = b"l"
            self.lines[1:len(output) + 2] = output + b"\0"
            self.lines.seek(1 + len(output))
            last = self.watch(output.count(b"\n"))
            output = self.written() + last
            if self.seconds_left <= 0 and self.lines[0:1] != b"e":
                return output + (b"paused\n" if self.allowance.get("pause_after") else b"timeout\n")
            more = output.count(b"\n") < len(self.inputs) and len(output) + 2 < len(self.lines)
            if not (last and more and self.task["all_cases"] and self.lines[0:1] != b"l"):
                return output + b"finished\n"

    def watch(self, first: int) -> bytes:
        """Runs the calls from first on, and returns the line of the one that ended the process."""
        alive, held = os.pipe()
        pid = os.fork()
        if pid == 0:
            leave = os._exit
            try:
                self.call_all(first)
                self.lines[0:1] = b"e"
            finally:
                leave(0)
        os.close(held)
        current, spent, before, line = -1, 0.0, own_seconds(pid), b""
        while not select.select([alive], [], [], POLL_SECONDS)[0] and self.lines[0:1] != b"e":
            now, index, state = own_seconds(pid), self.written().count(b"\n"), self.lines[0:1]
            step, before = now - before, now
            self.seconds_left -= step / DESCRIBING_DISCOUNT if state == b"d" else step
            current, spent = (index, spent + step if index == current else 0.0) if state == b"c" else (-1, 0.0)
            limit = self.allowance["seconds"].get(str(index), self.task["call_seconds"])
            if spent > limit:
                line = f"slow\t\t\ttimed out after {limit:.3g} s\n".encode()
            if line or self.seconds_left <= 0:
                break
        os.close(alive)
        os.kill(pid, signal.SIGKILL)  # a process that is already on its way out keeps its status
        status = os.waitpid(pid, 0)[1]
        if line or self.seconds_left <= 0 or self.lines[0:1] == b"e":
            return line
        if not os.WIFSIGNALED(status):
            return b"ended\t\t\tthe program exited before its tests ended\n"
        kind = "killed" if os.WTERMSIG(status) == signal.SIGKILL else "raised"
        return f"{kind}\t\t\tkilled by signal {os.WTERMSIG(status)}\n".encode()

    def call_all(self, first: int) -> None:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        sys.stdin = sys.stdout = sys.stderr = Discard()
        lines, convert = self.lines, CONVERSIONS[self.task["conversion"]]
        names: Dict[str, Any] = {}
        try:
            exec(compile(self.task["code"], "<string>", "exec", dont_inherit=True), names)
            if self.task["entry"] not in names:
                raise NameError(self.task["entry"] + " is not defined")
            function = names[self.task["entry"]]
        except BaseException as error:
            lines.write(failure("unloaded", error, "compile_failed" if isinstance(error, SyntaxError) else ""))
            return
        for index in range(first, len(self.inputs)):
            try:
                args = convert(self.inputs[index])
                start = time.process_time() if self.is_reference else 0.0
                lines[0] = ord("c")
                result = function(*args)
                lines[0] = ord("d")
                line = self.line(index, args, result, start)
                del result
            except BaseException as error:
                line = failure("ended" if isinstance(error, SystemExit) else "raised", error)
            if lines.tell() + len(line) >= len(lines):
                line = b"-\t\t\tfar too many numbers\n"
            lines.write(line)
            if line[:1] not in b"=+" and not self.task["all_cases"]:
                return

    def line(self, index: int, args: Any, result: Any, start: float) -> bytes:
        rule, seconds = self.task["rule"], ""
        if self.is_reference:
            seconds = f"\t{time.process_time() - start:.3f}"
        elif rule in ACCEPTS and ACCEPTS[rule](args, result, self.task["tolerance"]):
            return b"+\n"
        digest, text = describe(comparable(rule, result, self.is_reference)).split("\t", 1)
        if self.is_reference and index < self.allowance["numbers_from"] and is_floats(result):
            self.allowance["numbers_from"] = index  # a tolerance, once it applies, stays
        close = numbers(result) if index >= self.allowance["numbers_from"] else ""
        kind = "-" if rule == "root" and not self.is_reference else "="
        return f"{kind}\t{digest}\t{close}\t{text}{seconds}\n".encode(errors="replace")


def main() -> None:
    with open(0, "rb", closefd=False) as stdin:
        allowances, task, base, plus = map(json.loads, stdin)
    starved = False
    for inputs, allowance in zip((base, plus), allowances or (None, None)):
        lines = Suite(task, inputs, allowance).run()
        sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()
        starved = starved or b"\nkilled\t" in b"\n" + lines
    if starved:  # end as the child did, so that the job's status says out_of_memory
        os.kill(os.getpid(), signal.SIGKILL)


main()
