"""Plays 30 scripted rollouts at once on two slots, kills the worker halfway, and grades every patch by its tests.

With --replace-engine, the worker is drained instead, and its engine replaced by a new one of the kind oci, which
needs Linux. run.sh builds the task images and runs this. The edits in TASKS stand for a model's.
"""
from __future__ import annotations

import argparse
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sandq
from stack import Stack

ROLLOUTS = 30


@dataclass(frozen=True)
class Task:
    name: str
    bug: str
    right: str
    wrong: str

    @property
    def image(self) -> str:
        return f"sandq-example/{self.name}:local"


TASKS = [
    Task("median", "ordered[len(ordered) // 2]", "(ordered[len(ordered) // 2] + ordered[~(len(ordered) // 2)]) / 2",
         "ordered[len(ordered) // 2 - 1]"),
    Task("slug", 'split(" ")', "split()", 'strip().split(" ")'),
    Task("span", "range(first, last)", "range(first, last + 1)", "range(first + 1, last)"),
]


SERVE = "sleep 1800 >/dev/null 2>&1 & echo $! > /tmp/server.pid"


def shell(session: sandq.Session, script: str, **fields: Any) -> str:
    """Runs one step. Each is safe to repeat, so one that was running when its worker died may run again."""
    result = session.run(command=["bash", "-ec", script], merge_output=True, retries=1, **fields)
    if result.sandbox.restored:  # it has moved, with its files but not its processes
        shell(session, SERVE)
        return shell(session, script, **fields)
    if result.status != "succeeded":
        raise RuntimeError(f"{session.name}: {script!r} ended as {result.status}: {result.error or result.stdout}")
    return result.stdout


def play(client: sandq.Client, number: int, task: Task, edit: str, halfway: threading.Barrier) -> str:
    """Returns the rollout's patch."""
    file = f"{task.name}.py"
    with client.create_session(f"rollout-{number}", image=task.image, lifetime_seconds=1800) as session:
        source = shell(session, f"cat {file}")
        shell(session, f"id tester || useradd tester; {SERVE}")
        halfway.wait()
        shell(session, f"python3 -m py_compile {file}", files={file: source.replace(task.bug, edit)})
        shell(session, f"echo 'rollout {number}' > NOTES; sleep 0.3")
        shell(session, f"python3 -B -c 'import {task.name}'", user="tester")
        shell(session, "kill -0 $(cat /tmp/server.pid)")
        return shell(session, f"git add {file} NOTES; git diff --cached")


def grade(client: sandq.Client, task: Task, patch: str) -> bool:
    """Tests the patch in a new machine, with tests that the rollout never saw."""
    check = (Path(__file__).parent / "tasks" / task.name / "check.py").read_text()
    result = client.run(
        command=["bash", "-ec", "git apply || exit 2; python3 check.py"], stdin=patch, files={"check.py": check},
        image=task.image,
    )
    if result.status not in ("succeeded", "failed") or result.exit_code == 2:
        raise RuntimeError(f"the patch has no grade: {result.status}: {result.error or result.stderr}")
    return result.ok


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace-engine", action="store_true")
    replace = parser.parse_args().replace_engine
    with Stack(Path(__file__).with_name("sandq.yaml")) as stack, sandq.Client(stack.url) as client:
        if replace:
            stack.prepare_engine([task.image for task in TASKS])
        # The fault comes a moment after every rollout has begun, while their next steps are running.
        restart = threading.Timer(1, stack.replace_engine if replace else stack.restart_worker)
        halfway = threading.Barrier(ROLLOUTS, action=restart.start)

        def rollout(number: int) -> tuple[bool, bool, bool]:
            task, is_right = TASKS[number % len(TASKS)], number % 5 != 0
            edit = task.right if is_right else task.wrong
            try:
                patch = play(client, number, task, edit, halfway)
            except BaseException:
                halfway.abort()
                raise
            return edit in patch and f"+rollout {number}\n" in patch, is_right, grade(client, task, patch)

        with ThreadPoolExecutor(ROLLOUTS) as threads:
            intact, right, passed = zip(*threads.map(rollout, range(ROLLOUTS)))
        restart.join()
        fault = "engine was replaced" if replace else "worker was killed"
        print(f"{stack.resumed()} sessions were resumed after the {fault}")
    print(f"{sum(intact)} of {ROLLOUTS} patches are intact")
    print(f"{sum(passed)} passed their tests, and {sum(right)} were right")
    return 0 if all(intact) and passed == right else 1


if __name__ == "__main__":
    sys.exit(main())
