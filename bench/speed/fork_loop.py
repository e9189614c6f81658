"""The least that forking can cost: fork, compile, run and wait, with no queue, pipes or scrub."""
import gc
import json
import os
import sys
import time

for module in "collections", "copy", "math", "random", "re", "string", "typing":
    __import__(module)
lanes, repeat = map(int, sys.argv[1:])
programs = json.load(sys.stdin) * repeat
exec(compile(programs[0], "main.py", "exec"), {})
gc.freeze()


def run_lane(sources: list[str]) -> int:
    for source in sources:
        if os.fork() == 0:
            exec(compile(source, "main.py", "exec"), {"__name__": "__main__"})
            os._exit(0)
        if os.wait()[1]:
            return 1
    return 0


started = time.monotonic()
for lane in range(lanes):
    if os.fork() == 0:
        os._exit(run_lane(programs[lane::lanes]))
if any([os.wait()[1] for _ in range(lanes)]):
    sys.exit("a program failed")
print(len(programs) / (time.monotonic() - started))
