import io
import os
import sys

PROGRAM = "/tmp/program.py"


class Mute(io.StringIO):
    write = staticmethod(str.__len__)  # discards text, at the speed of C

    def read(self, *size: object) -> str:
        raise OSError

    readline = readlines = read  # type: ignore[assignment]

    def readable(self) -> bool:
        return False


def main() -> None:
    with open(0, "rb", closefd=False) as stdin:
        token, source = stdin.readline(), stdin.read()
    write, leave, explain, stderr = os.write, os._exit, sys.__excepthook__, sys.stderr
    report, errors, nowhere = os.dup(1), os.dup(2), os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    sys.stdin = sys.stdout = sys.stderr = Mute()
    code = None
    try:
        code = compile(source.decode(), PROGRAM, "exec", dont_inherit=True, optimize=0)
        exec(code, {})
        write(report, token + b"passed\n")
        leave(0)
    except BaseException as error:
        outcome = (
            "compile_failed" if code is None else "wrong_answer" if isinstance(error, AssertionError)
            else "exited_early" if isinstance(error, SystemExit) else "runtime_error")
        # The name that openai/human-eval's messages give the program.
        message = str(error).replace("(program.py, line", "(<string>, line")
        write(report, token + f"{outcome}\n{message[:1000]}".encode(errors="replace"))
        # Saved only now, for the traceback's lines: a sample must not read its tests.
        with open(PROGRAM, "wb") as file:
            file.write(source)
        os.dup2(errors, 2)
        sys.stderr = stderr
        trace = error.__traceback__ and error.__traceback__.tb_next
        explain(type(error), error.with_traceback(trace), trace)
    finally:
        leave(1)  # without waiting for the sample's threads


main()
