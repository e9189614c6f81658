"""A notebook's shell lines, and the magics that models use."""
from __future__ import annotations

import importlib
import io
import os
import re
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from typing import Any, Callable, Dict

from .imports import LibraryFirst

Namespace = Dict[str, Any]

SHELL_COMMANDS = ("cat", "cp", "ls", "mkdir", "mv", "rm", "rmdir")
_REFERENCE = re.compile(r"\{\{(?P<literal>.*?)\}\}|(?<!\$)\{(?P<code>(?P<first>\w+)[^{}]*)\}|\$(?P<name>[A-Za-z_]\w*)")


class UsageError(Exception):
    __module__ = "builtins"  # so that a traceback shows the bare name


class Lines(list):  # type: ignore[type-arg]
    """What `x = !command` gives."""

    @property
    def s(self) -> str:
        return " ".join(self)

    @property
    def n(self) -> str:
        return "\n".join(self)


class Magics:
    """The public methods are called by the code that syntax.py writes. The rest are found by their names."""

    def __init__(self, variables: Namespace, evaluate: Callable[[str, Namespace], Any], reset: Callable[[], None]):
        self._variables, self._evaluate, self._reset = variables, evaluate, reset
        # The variables of the code that called, which may be a function's, and the line at which a magic's code starts.
        self._locals, self._first_line = variables, 1

    def shell(self, command: str) -> None:
        self._note_caller()
        _run([_shell(), "-c", self._expand(command)])

    def output_of(self, command: str) -> Lines:
        self._note_caller()
        return Lines(_run([_shell(), "-c", self._expand(command)], capture=True).splitlines())

    def line(self, name: str, argument: str) -> Any:
        self._note_caller()
        if name in SHELL_COMMANDS:
            return _run([_shell(), "-c", f"{name} {self._expand(argument)}"]) or None
        if name.startswith("%"):
            raise UsageError(f"%{name} must be the first line of its cell")
        return self._find("%", "_line_", name)(argument)

    def cell(self, name: str, argument: str, body: str, line: int) -> Any:
        self._locals, self._first_line = self._variables, line + 1
        return self._find("%%", "_cell_", name)(argument, body)

    def _note_caller(self) -> None:
        caller = sys._getframe(2)
        self._locals, self._first_line = caller.f_locals, caller.f_lineno

    def _find(self, sign: str, prefix: str, name: str) -> Callable[..., Any]:
        known = {method[len(prefix):]: getattr(self, method) for method in dir(self) if method.startswith(prefix)}
        if name not in known:
            raise UsageError(f"there is no magic {sign}{name} here; there are {sign}" + f", {sign}".join(known))
        return known[name]  # type: ignore[no-any-return]

    def _expand(self, command: str) -> str:
        """Fills in {expression} and $name where they name a variable. Anything else is the shell's."""
        def fill(reference: re.Match[str]) -> str:
            if reference["literal"] is not None:
                return "{" + reference["literal"] + "}"
            name = reference["first"] or reference["name"]
            quoted = reference["name"] and command.count("'", 0, reference.start()) % 2
            calls_a_builtin = name != "print" and "(" in reference[0]  # awk has a print too
            if quoted or not (name in self._locals or name in self._variables or calls_a_builtin):
                return reference[0]
            try:
                return str(eval(reference["code"] or name, self._variables, self._locals))
            except Exception:
                return reference[0]

        return _REFERENCE.sub(fill, command)

    def _words(self, argument: str) -> list[str]:
        with LibraryFirst():
            import shlex
        return [os.path.expanduser(word) for word in shlex.split(self._expand(argument), comments=True)]

    def _run_python(self, code: str) -> Any:
        return self._evaluate("\n" * (self._first_line - 1) + code, self._locals)

    def _line_pip(self, argument: str) -> None:
        # No shell, which would take "numpy>=2" for a redirection, unless the line has a pipe or the like.
        if re.search(r"[|;&$]|\s\d?>", argument):
            _run([_shell(), "-c", '"$0" -m pip ' + self._expand(argument), sys.executable])
        else:
            _run([sys.executable, "-m", "pip", *self._words(argument)])

    def _line_cd(self, argument: str) -> None:
        os.chdir(" ".join(word for word in self._words(argument) if word != "-q") or os.path.expanduser("~"))
        print(os.getcwd())

    def _line_pwd(self, argument: str) -> str:
        return os.getcwd()

    def _line_env(self, argument: str) -> Any:
        name, *value = re.split(r"\s*=\s*|\s+", self._expand(argument), maxsplit=1)
        if not name:
            return dict(os.environ)
        if not value:
            return os.environ[name]
        os.environ[name] = value[0]
        return None

    def _line_matplotlib(self, argument: str) -> None:
        """Figures are always returned as images."""

    def _line_config(self, argument: str) -> None:
        if not argument.startswith("InlineBackend."):
            raise UsageError("%config is accepted only for InlineBackend, and figures are always PNG")

    def _line_reset(self, argument: str) -> None:
        self._reset()

    def _line_run(self, argument: str) -> None:
        with LibraryFirst():
            import pkgutil  # noqa: F401  (runpy would import it later)
            import runpy
        words = self._words(argument)
        if not words or words[0].startswith("-"):
            raise UsageError("%run takes a file and its arguments, and no options")
        earlier, sys.argv = sys.argv, words
        try:
            made = runpy.run_path(words[0], run_name="__main__")
        finally:
            sys.argv = earlier
        self._variables.update({name: value for name, value in made.items() if not name.startswith("__")})

    def _line_time(self, code: str) -> Any:
        wall, cpu = time.perf_counter(), time.process_time()
        value = self._run_python(code)
        print(f"CPU times: total: {_duration(time.process_time() - cpu)}")
        print(f"Wall time: {_duration(time.perf_counter() - wall)}")
        return value

    def _line_timeit(self, argument: str) -> None:
        self._cell_timeit(argument, None)

    def _cell_time(self, argument: str, body: str) -> Any:
        return self._line_time(body)

    def _cell_timeit(self, argument: str, body: str | None) -> None:
        with LibraryFirst():
            import timeit
        options = {"n": 0, "r": 7}
        while option := re.match(r"-([nr])\s*(\d+)\s*", argument):
            options[option[1]], argument = int(option[2]), argument[option.end():]
        code, setup = (argument, "") if body is None else (body, argument)
        timer = timeit.Timer(code, setup or "pass", globals={**self._variables, **self._locals})
        loops = options["n"] or timer.autorange()[0]
        times = [total / loops for total in timer.repeat(max(options["r"], 1), loops)]
        mean = sum(times) / len(times)
        deviation = (sum((each - mean) ** 2 for each in times) / len(times)) ** 0.5
        print(f"{_duration(mean)} ± {_duration(deviation)} per loop "
              f"(mean ± std. dev. of {len(times)} runs, {loops} loops each)")

    def _cell_bash(self, argument: str, body: str, shell: str = "bash") -> None:
        if argument:
            raise UsageError(f"%%{shell} takes no options here")
        _run([shell, "-c", body], check=True)

    def _cell_sh(self, argument: str, body: str) -> None:
        self._cell_bash(argument, body, "sh")

    def _cell_writefile(self, argument: str, body: str) -> None:
        words = self._words(argument)
        paths = [word for word in words if word not in ("-a", "--append")]
        if len(paths) != 1:
            raise UsageError("%%writefile takes one path, and -a to append")
        append = len(words) > 1
        verb = "Writing" if not os.path.exists(paths[0]) else "Appending to" if append else "Overwriting"
        with open(paths[0], "a" if append else "w", encoding="utf-8") as file:
            file.write(body if body.endswith("\n") else body + "\n")
        print(verb, paths[0])

    def _cell_capture(self, argument: str, body: str) -> None:
        if argument and not argument.isidentifier():
            raise UsageError("%%capture takes a variable's name, and no options")
        with redirect_stdout(_Captured()) as stdout, redirect_stderr(_Captured()) as stderr:
            self._run_python(body)
        if argument:
            self._variables[argument] = SimpleNamespace(stdout=stdout.getvalue(), stderr=stderr.getvalue())


class _Captured(io.StringIO):
    """Takes the output of commands too."""


def _shell() -> str:
    return "/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh"


def _run(argv: list[str], capture: bool = False, check: bool = False) -> str:
    with LibraryFirst():
        import subprocess
    redirected = isinstance(sys.stdout, _Captured)
    if capture or redirected:
        done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    else:
        sys.stdout.flush()
        done = subprocess.run(argv)
    importlib.invalidate_caches()  # it may have written a module
    output = (done.stdout or b"").decode(errors="replace")
    if not capture:
        sys.stdout.write(output)
    if check and done.returncode:
        raise subprocess.CalledProcessError(done.returncode, argv[0])
    return output if capture else ""


def _duration(seconds: float) -> str:
    for unit, size in ("s", 1.0), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"
