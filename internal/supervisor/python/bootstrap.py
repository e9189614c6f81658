"""Unpacks the supervisor from stdin, then becomes it under a job's own command line."""
import marshal, os, sys  # noqa: E401
from importlib.machinery import SourceFileLoader
if sys.hexversion < 0x03080000:
    sys.exit("python3 is too old: the supervisor needs 3.8")
for path, source in marshal.load(sys.stdin.buffer):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(source)
    if b"/_sandq/" in path and path.endswith(b".py"):
        # Compiled here, so that the compiler's garbage is not in the heap that children inherit.
        SourceFileLoader("", os.fsdecode(path)).get_code("")
os.chdir("/tmp/job")
os.execvp("python3", ["python3", "main.py"])
