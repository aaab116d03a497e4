"""Check that recorded runs get the same verdicts as MCP calls through the proxy as from `headway replay`.

    python -m benchmarks.mcp_replay FILE...

Each step is a `tools/call` to an upstream that answers with the recorded result, in each of three forms. The
proxy's clock is set to the step's time. The exit status is 1 if any step is judged otherwise.
"""

import argparse
import asyncio
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from headway_proxy.config import Config
from headway_proxy.replay.judging import CALL_DURATION, Replayer, recorded_result, start_times
from headway_proxy.replay.reading import BadLine, RecordedRun, RecordedStep, read_runs
from tests.harness import Answer, Proxy, rigged
from tests.mcp_guard.wire import EVENTS, call, event, post, text

FORMS = ("text", "structured", "events")


class Judged(NamedTuple):
    noted: bool  # The model is told something.
    outcome: str | None = None
    decision: str | None = None
    reason: str | None = None


def as_mcp_carries_it(step: RecordedStep) -> RecordedStep:
    """A tool's result has no status, no headers and no user, and its arguments are always an object."""
    arguments = step.args if isinstance(step.args, dict) else {"input": step.args}
    return replace(step, args=arguments, status=None, headers=None, user_turn=None)


def read(path: Path) -> Iterator[RecordedRun]:
    with path.open("rb") as file:
        for run in read_runs(file):
            if isinstance(run, BadLine):
                sys.exit(f"{path}:{run.number}: {run.cause}")
            yield replace(run, steps=[as_mcp_carries_it(step) for step in run.steps])


def replayed(replayer: Replayer, run: RecordedRun) -> list[Judged]:
    return [
        Judged(bool(verdict.advice), found.outcome.value, verdict.decision.value, str(verdict.reason) or None)
        for found, verdict in ((step.classification, step.verdict) for step in replayer.play(run))
        if found
    ]


async def send(proxy: Proxy, form: str, run: str, number: int, step: RecordedStep, started: float) -> Judged:
    clock, words = proxy.rig.clock, recorded_result(step).body

    async def take_time() -> None:
        clock.now = started + CALL_DURATION

    # As the Python SDK answers for a tool that returns a string.
    fields = {"structuredContent": {"result": words}} if form == "structured" else {}
    reply = text(words, number, isError=bool(step.is_error), **fields)
    body, headers = (event(reply), EVENTS) if form == "events" else (json.dumps(reply).encode(), {})
    clock.now = started
    sent = call(step.tool, number, arguments=step.args)
    seen = await post(proxy, sent, Answer(body, 200, headers, take_time), run=run, wait=0)
    if seen.refused or seen["Degraded"]:
        return Judged(False, seen["Degraded"] or "refused")
    noted = seen.body != body
    # A stream's headers leave before its verdict, so only the note shows it.
    return (
        Judged(noted) if form == "events" else Judged(noted, seen["Outcome"], seen.decision, seen["Reason"])
    )


async def count_differences(form: str, runs: Sequence[tuple[RecordedRun, list[Judged]]]) -> int:
    differing = 0
    async with rigged() as rig:
        proxy = await rig.start(limits={"mark_failures": False})
        for index, (run, verdicts) in enumerate(runs):
            steps = zip(run.steps, start_times(run.steps), verdicts, strict=False)
            for number, (step, started, expected) in enumerate(steps, start=1):
                found = await send(proxy, form, f"run-{index}", number, step, started)
                if found != (Judged(expected.noted) if form == "events" else expected):
                    print(f"  {run.id!r}, step {number}: replay {expected}, proxy {found}")
                    differing += 1
                    break
    return differing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--form", choices=FORMS, action="append", help="of the replies (default: each)")
    options = parser.parse_args()
    logging.getLogger("headway").setLevel(logging.ERROR)

    replayer = Replayer(Config())
    runs = [(run, replayed(replayer, run)) for path in options.files for run in read(path)]
    if not runs:
        parser.error("there is no run to play")
    steps = [step for _, verdicts in runs for step in verdicts]
    halts = sum(step.decision in ("pause", "stop") for step in steps)
    print(f"{len(runs)} runs, {len(steps)} steps, {sum(step.noted for step in steps)} notes, {halts} halts.")
    failed = False
    for form in options.form or FORMS:
        differing = asyncio.run(count_differences(form, runs))
        print(f"{form}: {len(runs) - differing} runs agree at every step, {differing} differ.", flush=True)
        failed = failed or differing > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
