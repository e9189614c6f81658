"""Calls between the two processes. Each waits for the other's answer, and serves its calls meanwhile."""
from __future__ import annotations

import io
import json
import operator
import os
import sys
from _thread import RLock  # type: ignore[attr-defined]
from types import MethodType
from typing import Any, Callable, NoReturn

from crossing import Crossing
from handles import SAMPLE_FILE, Objects

# The sample may replace anything in these modules.
read_bytes, write_bytes, own_pid, leave = os.read, os.write, os.getpid, os._exit
to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
from_json = json.JSONDecoder().raw_decode
set_digits = getattr(sys, "set_int_max_str_digits", lambda _: None)
get_digits = getattr(sys, "get_int_max_str_digits", lambda: 0)


def with_all_digits(convert: Callable[[Any], Any], value: object) -> Any:
    try:
        return convert(value)
    except ValueError:
        digits = get_digits()
    set_digits(0)
    try:
        return convert(value)
    finally:
        set_digits(digits)


def write_fully(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[write_bytes(fd, rest):]


def call(function: Any, names: tuple[str, ...], *args: object) -> Any:
    count = len(args) - len(names)
    return function(*args[:count], **dict(zip(names, args[count:])))


def load_sample(code: str) -> Any:
    module = sys.modules["solution"] = type(sys)("solution")
    module.__file__ = SAMPLE_FILE
    exec(compile(code.lstrip("\ufeff"), SAMPLE_FILE, "exec", dont_inherit=True), vars(module))
    return module


OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": call, "getattr": getattr, "setattr": setattr, "delattr": delattr, "getitem": operator.getitem,
    "setitem": operator.setitem, "delitem": operator.delitem, "iter": iter, "next": next, "len": len, "bool": bool,
    "str": str, "repr": repr, "format": format, "int": int, "float": float, "isinstance": isinstance, "dir": dir,
    "enter": lambda value: value.__enter__(),
    "exit": lambda value, kind, error: value.__exit__(kind, error, None),
    "copy": lambda value: __import__("copy").copy(value),
    "deepcopy": lambda value: __import__("copy").deepcopy(value),
    "await": lambda coroutine: __import__("asyncio").run(coroutine),
    "load": load_sample,
}


def set_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


# What tests may change for the sample's sake, by a word that such tests have: how to get it, and how to set it.
SURROUNDINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "chdir": (os.getcwd, os.chdir),
    "environ": (lambda: dict(os.environ), set_environment),
    "seed(": (lambda: __import__("random").getstate(), lambda state: __import__("random").setstate(state)),
    "p.random.seed(": (
        lambda: [getattr(part, "tolist", lambda: part)() for part in __import__("numpy").random.get_state()],
        lambda state: __import__("numpy").random.set_state(tuple(state))),
    "setrecursionlimit": (lambda: sys.getrecursionlimit(), lambda limit: sys.setrecursionlimit(limit)),
}


class Link:
    """The sample's end, which does whatever it is asked."""

    def __init__(self, incoming: int, outgoing: int, is_tests: bool = False) -> None:
        self.incoming, self.outgoing, self.pending = incoming, outgoing, bytearray()
        self.objects, self.lock, self.pid = Objects(self.ask, is_tests), RLock(), own_pid()
        self.stdout = sys.stdout

    def broken(self, garbled: bool) -> NoReturn:
        leave(0)

    def send(self, message: list[Any]) -> None:
        self.write(with_all_digits(to_json, message).encode("utf-8", "surrogatepass") + b"\n")

    def write(self, data: bytes) -> None:
        try:
            write_fully(self.outgoing, data)
        except OSError:
            self.broken(False)

    def receive(self) -> Any:
        searched = 0
        while (end := self.pending.find(b"\n", searched)) < 0:
            searched = len(self.pending)
            self.pending += read_bytes(self.incoming, 1 << 14) or self.broken(False)
        text = self.pending[:end].decode("utf-8", "surrogatepass")
        del self.pending[:end + 1]
        return with_all_digits(from_json, text)[0]

    def surroundings(self) -> dict[str, Any]:
        return {}

    def ask(self, operation: str, *args: object) -> Any:
        crossing = Crossing(self.objects.write, self.objects.read)
        with self.lock:
            written = crossing.write_all(list(args))
            self.send(["ask", operation, written, self.surroundings(), sys.stdout is not self.stdout])
            try:
                while (message := self.receive())[0] == "ask":
                    self.answer(*message[1:])
                kind, changes, data, printed = message
                crossing.read_changes(changes)
                value = crossing.read(data)
                if kind != "return" and not issubclass(type(value), BaseException):
                    raise TypeError(kind)
            except BaseException:  # the two ends are out of step, and no test may catch that and go on
                self.broken(True)
        if printed:
            sys.stdout.write(printed)
        if kind == "return":
            return value
        raise value

    def answer(self, operation: str, written: list[Any], surroundings: dict[str, Any], captures: bool) -> None:
        crossing = Crossing(self.objects.write, self.objects.read)
        args = crossing.read_all(written)
        snapshot, capture = crossing.snapshot(), io.StringIO() if captures else None
        try:
            kind, value = "return", self.perform(operation, args, surroundings, capture)
        except BaseException as error:
            kind, value = "raise", error
        if own_pid() != self.pid:  # a child that the call forked
            leave(0)
        printed = capture.getvalue() if capture else ""
        try:
            self.send([kind, crossing.write_changes(snapshot), crossing.write(value), printed])
        except RecursionError as error:
            self.send(["raise", [], Crossing(self.objects.write, self.objects.read).write(error), printed])

    def perform(self, operation: str, args: list[Any], surroundings: dict[str, Any], capture: Any) -> Any:
        for word, state in surroundings.items():
            SURROUNDINGS[word][1](Crossing(self.objects.write, self.objects.read).read(state))
        stdout = sys.stdout
        if capture:
            sys.stdout = capture
        try:
            return OPERATIONS[operation](*args)
        finally:
            if capture:
                sys.stdout = stdout
            flush(self.stdout)

    def serve(self) -> NoReturn:
        while True:
            self.answer(*self.receive()[1:])


def flush(stream: Any) -> None:
    try:
        stream.flush()
    except (OSError, ValueError):  # the sample has closed it
        pass


class TestsLink(Link):
    """The tests' end, which lets the sample use what it was handed, and reach nothing else through that."""

    def __init__(self, incoming: int, outgoing: int, tests: str, own_modules: set[str],
                 on_call: Callable[[str, object], None], on_broken: Callable[[bool], NoReturn]) -> None:
        super().__init__(incoming, outgoing, True)
        self.own_modules, self.on_call, self.on_broken = own_modules, on_call, on_broken
        self.expects_stop = "StopIteration" in tests
        self.sent: dict[str, Any] = {word: None for word in SURROUNDINGS if word in tests}

    def broken(self, garbled: bool) -> NoReturn:
        self.on_broken(garbled)

    def surroundings(self) -> dict[str, Any]:
        changed = {}
        for word, sent in self.sent.items():
            try:
                state = SURROUNDINGS[word][0]()
            except (OSError, ImportError):  # such as a folder that is gone
                continue
            if state != sent:
                self.sent[word], changed[word] = state, Crossing(self.objects.write, self.objects.read).write(state)
        return changed

    def ask(self, operation: str, *args: object) -> Any:
        value = None
        try:
            value = super().ask(operation, *args)
            return value
        except StopIteration as error:
            if operation == "next" or self.expects_stop:
                raise
            # It would end a map() of the function early, and so skip its cases.
            raise RuntimeError("the sample raised StopIteration") from error
        finally:
            self.on_call(operation, value)

    def perform(self, operation: str, args: list[Any], surroundings: dict[str, Any], capture: Any) -> Any:
        if not self.allows(operation, *args):
            raise TypeError(f"{operation} on the tests' {type(args[0]).__name__} does not work from another process")
        return OPERATIONS[operation](*args)

    def allows(self, operation: str, target: Any, name: Any = None, *_: object) -> bool:
        kind = type(target)
        if id(target) not in self.objects.lent_numbers:
            return False
        if operation == "call":  # a library's class or method may do anything, such as read a file
            owner = target.__self__ if kind is MethodType else target
            module = getattr(owner, "__module__", None)
            return module in self.own_modules or type(getattr(target, "__self__", None)) in OPEN_TYPES or \
                library_callable(target)
        if operation in ("iter", "next", "len", "bool", "str", "repr", "format", "isinstance"):
            return True
        if kind in OPEN_TYPES:
            return operation in ("enter", "exit") or (operation == "getattr" and not name.startswith("_"))
        if kind.__module__ not in self.own_modules:
            return False
        if operation not in ("getattr", "setattr", "delattr"):
            return operation in ("getitem", "setitem", "delitem", "int", "float", "enter", "exit", "copy", "deepcopy")
        owner = next((base for base in kind.__mro__ if name in vars(base)), None)
        if type(name) is not str or name.startswith("__") or (owner and owner.__module__ not in self.own_modules):
            return False
        return operation == "getattr" or not callable(getattr(kind, name, None))


# Their public methods touch nothing but the value itself.
OPEN_TYPES = {io.StringIO, io.BytesIO, list, dict, set}


def library_callable(target: Any) -> bool:
    """Knows the few that tests hand over to be called, and that have no name to be imported by."""
    if type(target) is __import__("functools").partial:
        return True
    return type(target) in (operator.itemgetter, type(str.lower)) and getattr(target, "__objclass__", str) is str \
        and getattr(target, "__name__", "") not in ("format", "format_map")
