"""A Python tool for an agent: one session for each conversation, whose variables last from call to call.

Start `enqueue serve`, then run this file. The calls in main stand for a model's.
"""
from __future__ import annotations

import asyncio

import sandq

# What to tell the model.
TOOL = {
    "name": "python",
    "description": "Run Python. Variables, imports and files last between calls. The last expression's value is shown.",
    "input_schema": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
}


async def call_tool(session: sandq.AsyncSession, code: str) -> str:
    """Runs one of the model's calls, and words the result for it. Any plots are in `result.figures`, as PNG."""
    result = await session.run(code, run_timeout_seconds=30, max_output_bytes="16KiB", on_output_limit="truncate")
    parts = [result.stdout, result.stderr, result.value]
    if result.status not in ("succeeded", "failed"):
        parts.append(f"[{result.status}: {result.error}]")
    if result.truncated:
        parts.append("[some output was left out]")
    if result.state_lost or (result.started and not result.sandbox.reused):
        parts.append("[the interpreter is new: earlier variables are gone]")
    return "\n".join(part.rstrip() for part in parts if part) or "[no output]"


async def main() -> None:
    async with sandq.AsyncClient() as client, client.session(agent="analyst", user="user-1") as session:
        await session.upload("sales.csv", "month,units\nJan,120\nFeb,135\nMar,150\n")
        for code in (
            "import csv\nrows = list(csv.DictReader(open('sales.csv')))",
            "sum(int(row['units']) for row in rows)",
            "best = max(rows, key=lambda row: int(row['units']))\nprint(best['month'], file=open('best.txt', 'w'))",
        ):
            print(await call_tool(session, code))
        print((await session.download("best.txt")).decode(), end="")


if __name__ == "__main__":
    asyncio.run(main())
