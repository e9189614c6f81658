"""Runs each SWE-bench prediction's tests as one job, and saves the logs where the harness grades them.

    python grade.py tasks.jsonl predictions.jsonl RUN_ID [SANDBOX]

A task has instance_id, image and eval_script. docs/frameworks.md has the steps before and after.
"""
from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import sandq

# The ways in which the harness applies a patch, in its order. Its parsers know the two messages.
SCRIPT = """
cd /testbed || exit 1
for apply in 'git apply' 'git apply --3way' 'git apply --reject' 'patch --batch --forward --fuzz=5 -p1 -i'; do
    if $apply /tmp/grade/patch.diff || git apply --reverse --check /tmp/grade/patch.diff; then
        exec bash /tmp/grade/eval.sh
    fi
    git reset --quiet --hard && git clean --quiet --force -d
done
echo '>>>>> Patch Apply Failed'
"""
TIMED_OUT = "\n>>>>> Tests Timed Out\n"
TEST_SECONDS = 1800


def job_for(task: dict[str, Any], prediction: dict[str, Any]) -> dict[str, Any]:
    return {
        "image": task["image"], "user": "root", "cwd": "/tmp", "command": ["bash", "-c", SCRIPT],
        "files": {"grade/patch.diff": prediction["model_patch"] or "", "grade/eval.sh": task["eval_script"]},
        "scope": "execution", "merge_output": True, "run_timeout_seconds": TEST_SECONDS,
    }


def read_lines(path: str) -> list[dict[str, Any]]:
    with open(path, encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def main(tasks_file: str, predictions_file: str, run_id: str, sandbox: str = "default") -> int:
    tasks = {task["instance_id"]: task for task in read_lines(tasks_file)}
    predictions = read_lines(predictions_file)
    jobs = [job_for(tasks[prediction["instance_id"]], prediction) for prediction in predictions]
    ungraded = 0
    with sandq.Client() as client:
        for prediction, result in zip(predictions, client.map(jobs, sandbox=sandbox)):
            # A log that a limit of ours cut short would be graded as a failure, so it is not saved.
            if result.status not in ("succeeded", "failed", "timed_out"):
                ungraded += 1
                print(f"{prediction['instance_id']}: not graded: {result.status}: {result.error}", file=sys.stderr)
                continue
            model = prediction["model_name_or_path"].replace("/", "__")
            folder = Path("logs/run_evaluation", run_id, model, prediction["instance_id"])
            folder.mkdir(parents=True, exist_ok=True)
            log = result.stdout + (TIMED_OUT if result.status == "timed_out" else "")
            (folder / "test_output.txt").write_text(log, encoding="utf-8")
    print(f"saved {len(predictions) - ungraded} of {len(predictions)} logs")
    return 1 if ungraded else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (4, 5) else __doc__)
