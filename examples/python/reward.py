"""A reward function for reinforcement learning: the share of test cases that each completion passes.

Start `enqueue serve`, then run this file.
"""
from __future__ import annotations

import re
from typing import Mapping, Sequence

import sandq

CODE_BLOCK = re.compile(r"```(?:python3?|py)?[ \t]*\r?\n(.*?)```", re.DOTALL)


def program_of(completion: str) -> str:
    """The last code block, or else the whole text."""
    blocks: list[str] = CODE_BLOCK.findall(completion)
    return blocks[-1] if blocks else completion


def rewards(client: sandq.Client, completions: Sequence[str],
            tests: Sequence[Sequence[Mapping[str, str]]]) -> list[float | None]:
    """None means that there was no verdict. Mask such a sample: a zero would punish the model for an outage."""
    jobs = [{"code": program_of(completion), "tests": cases} for completion, cases in zip(completions, tests)]
    # This limit leaves out waiting, so a busy fleet cannot turn a right answer into a timeout.
    results = client.map(jobs, run_timeout_seconds=1)
    return [
        sum(case.passed for case in result.tests) / len(cases) if result.is_verdict else None
        for result, cases in zip(results, tests)
    ]


def main() -> None:
    cases = [{"stdin": "2 2\n", "expected_stdout": "4\n"}, {"stdin": "3 4\n", "expected_stdout": "7\n"}]
    completions = {
        "right": "Add them:\n```python\nprint(sum(map(int, input().split())))\n```",
        "lucky": "```python\na, b = map(int, input().split())\nprint(a * b)\n```",
        "prose": "I would add the two numbers.",
    }
    with sandq.Client() as client:
        for name, reward in zip(completions, rewards(client, list(completions.values()), [cases] * len(completions))):
            print(name, reward)


if __name__ == "__main__":
    main()
