"""Check that recorded runs get the same verdicts as MCP calls through the proxy as from `headway replay`.

    python -m benchmarks.mcp_replay FILE...

Each step is a `tools/call` to an upstream that answers with the recorded result, in each of three forms. The
proxy's clock follows the step's. The exit status is 1 if any step is judged otherwise.
"""

import asyncio
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.replay_agreement import Pairs, Span, all_agree, parser_for, read_runs
from headway_proxy.config import Config
from headway_proxy.replay.judging import Replayer, recorded_result, spans_of
from headway_proxy.replay.reading import RecordedRun, RecordedStep
from tests.harness import Answer, Proxy, rigged
from tests.protocols.mcp.wire import EVENTS, call, event, post, text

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
    return (replace(run, steps=list(map(as_mcp_carries_it, run.steps))) for run in read_runs(path))


def replayed(replayer: Replayer, run: RecordedRun) -> list[Judged]:
    return [
        Judged(bool(verdict.advice), found.outcome.value, verdict.decision.value, str(verdict.reason) or None)
        for found, verdict in ((step.classification, step.verdict) for step in replayer.play(run))
        if found
    ]


async def send(proxy: Proxy, form: str, run: str, number: int, step: RecordedStep, span: Span) -> Judged:
    clock, words, (started, ended) = proxy.rig.clock, recorded_result(step).body, span

    async def take_time() -> None:
        clock.now = ended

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


async def agrees(form: str, runs: Sequence[RecordedRun], replayer: Replayer) -> bool:
    async def play(name: str, run: RecordedRun) -> Pairs:
        steps = zip(run.steps, spans_of(run.steps), replayed(replayer, run), strict=False)
        for number, (step, span, expected) in enumerate(steps, start=1):
            found = await send(proxy, form, name, number, step, span)
            yield Judged(expected.noted) if form == "events" else expected, found

    async with rigged() as rig:
        proxy = await rig.start(limits={"mark_failures": False})
        return await all_agree(form, runs, play)


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--form", choices=FORMS, action="append", help="of the replies (default: each)")
    options = parser.parse_args()

    replayer = Replayer(Config())
    runs = [run for path in options.files for run in read(path)]
    if not runs:
        parser.error("there is no run to play")
    steps = [step for run in runs for step in replayed(replayer, run)]
    halts = sum(step.decision in ("pause", "stop") for step in steps)
    print(f"{len(runs)} runs, {len(steps)} steps, {sum(step.noted for step in steps)} notes, {halts} halts.")
    agreed = [asyncio.run(agrees(form, runs, replayer)) for form in options.form or FORMS]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
