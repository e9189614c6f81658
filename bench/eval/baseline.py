"""Scores HumanEval+ samples with EvalPlus's own functions, called as its command calls them.

That command needs libraries that Debian lacks. Arguments: problems, samples, workers. It prints
one JSON object: the seconds of each phase, and each sample's base and plus status.
"""
import gzip
import importlib
import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, Dict, List

judge = importlib.import_module("evalplus.eval")
references = importlib.import_module("evalplus.gen.util")

SUITES = ("base_input", "plus_input")


def read(path: str) -> List[Dict[str, Any]]:
    with gzip.open(path, "rt") as file:
        return [json.loads(line) for line in file if line.strip()]


def check(problem: Dict[str, Any], code: str, expected: List[Any]) -> List[str]:
    return [
        judge.untrusted_check(
            "humaneval", code, problem[suite], problem["entry_point"], values, problem["atol"], seconds, fast_check=True
        )[0]
        for suite, (values, seconds) in zip(SUITES, expected)]


def main() -> None:
    start = time.monotonic()
    problems = {problem["task_id"]: problem for problem in read(sys.argv[1])}
    expected = {}
    for task, problem in problems.items():
        code, entry = problem["prompt"] + problem["canonical_solution"], problem["entry_point"]
        expected[task] = [references.trusted_exec(code, problem[suite], entry, record_time=True) for suite in SUITES]
    middle = time.monotonic()
    with ProcessPoolExecutor(int(sys.argv[3])) as pool:
        pending = [
            pool.submit(check, problems[sample["task_id"]], sample["solution"], expected[sample["task_id"]])
            for sample in read(sys.argv[2])]
        statuses = [future.result() for future in pending]
    print(json.dumps({"references": middle - start, "samples": time.monotonic() - middle, "statuses": statuses}))


if __name__ == "__main__":
    main()
