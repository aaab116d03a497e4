"""Check that recorded runs get the same verdicts as LLM conversations through the proxy as from replay.

    python -m benchmarks.llm_replay [--most N] FILE...

Each batch of steps is one turn, sent with all the history before it, at the batch's end on the proxy's
clock. A turn's verdict is the gravest of its steps'. The exit status is 1 if any turn is judged otherwise.
"""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.replay_agreement import Pairs, all_agree, parser_for, read_runs
from headway_detectors.calls import CALL_DURATION
from headway_detectors.verdict import most_severe
from headway_proxy.config import Config
from headway_proxy.replay.judging import Replayer, recorded_result, spans_of
from headway_proxy.replay.reading import RecordedRun, RecordedStep
from tests.engine.llm.histories import APIS, TASK, Said, Use
from tests.engine.llm.provider import Client, provided
from tests.harness import rigged

_WITH_AN_ERROR_FLAG = ("anthropic", "gemini", "interactions")


class Batch(NamedTuple):
    started: float
    ended: float
    steps: list[RecordedStep]


def as_carried(run: RecordedRun, api: str) -> RecordedRun:
    """A result has no status and no headers, and arguments are always an object."""

    def carried(step: RecordedStep) -> RecordedStep:
        arguments = step.args if isinstance(step.args, dict) else {"input": step.args}
        is_error = bool(step.is_error) if api in _WITH_AN_ERROR_FLAG else None
        if api == "gemini" and not step.result:
            is_error = None  # Its flag is an error's text, and an empty one means that there was none.
        return replace(step, args=arguments, status=None, headers=None, is_error=is_error)

    return back_to_back(replace(run, steps=[carried(step) for step in run.steps]))


def batches_of(run: RecordedRun) -> list[Batch]:
    batches: list[Batch] = []
    answered = 0.0
    for step, (started, ended) in zip(run.steps, spans_of(run.steps), strict=True):
        if not batches or step.user_turn or started >= answered:
            batches.append(Batch(started, ended, []))
            answered = ended
        batches[-1].steps.append(step)
    return batches


def back_to_back(run: RecordedRun) -> RecordedRun:
    """A conversation shows how long a turn's tools took, and the time between turns is only the model's.

    A batch that states no duration is taken to last until the next begins.
    """
    at, steps, batches = 0.0, [], batches_of(run)
    for batch, following in zip_longest(batches, batches[1:]):
        stated = [step.duration for step in batch.steps if step.duration is not None]
        took = max(stated, default=following.started - batch.started if following else 0)
        took = max(took, CALL_DURATION)
        steps += [replace(step, at=at, duration=took) for step in batch.steps]
        at += took
    return replace(run, steps=steps)


def replayed(replayer: Replayer, run: RecordedRun) -> Iterator[tuple[Batch, tuple[str, str | None]]]:
    """Each batch up to the first halt, with its decision and reason."""
    verdicts = [step.verdict for step in replayer.play(run)]
    for batch in batches_of(run):
        own, verdicts = verdicts[: len(batch.steps)], verdicts[len(batch.steps) :]
        if own:
            verdict = most_severe(own)
            yield (
                batch._replace(steps=batch.steps[: len(own)]),
                (verdict.decision.value, str(verdict.reason) or None),
            )


async def play(client: Client, api: str, name: str, run: RecordedRun, replayer: Replayer) -> Pairs:
    history: list[object] = [TASK]
    for number, (batch, expected) in enumerate(replayed(replayer, run), start=1):
        client.proxy.rig.clock.now = batch.started
        if batch.steps[0].user_turn and number > 1:
            history += [Said("That is done."), f"Now for request {'a' * number}, please."]
        if isinstance(history[-1], str):
            await client.send(api, history, run=name, wait=0)
        client.proxy.rig.clock.now = batch.ended
        uses = (
            Use(step.tool, step.args, recorded_result(step).body, bool(step.is_error)) for step in batch.steps
        )
        history.append(Said(uses=tuple(uses)))
        seen = await client.send(api, history, run=name, wait=0)
        client.provider.asked.clear()
        yield expected, (seen["Degraded"] or seen.decision, seen["Reason"])


async def agrees(api: str, runs: Sequence[RecordedRun], replayer: Replayer) -> bool:
    async with rigged() as rig, provided(rig) as provider:
        client = await provider.start(runs={"idle_expiry": "30d"})
        return await all_agree(
            api, runs, lambda name, run: play(client, api, name, as_carried(run, api), replayer), "turn"
        )


def chosen(path: Path, replayer: Replayer, most: int | None) -> Iterator[tuple[RecordedRun, bool]]:
    """Each run, with whether replay halts it."""
    counts = Counter[bool]()
    for run in read_runs(path):
        halts = any(step.verdict.halts for step in replayer.play(as_carried(run, "chat")))
        counts[halts] += 1
        if most is None or counts[halts] <= most:
            yield run, halts
        if most is not None and min(counts[True], counts[False]) >= most:
            return


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--api", choices=APIS, action="append", help="to speak (default: each)")
    parser.add_argument("--most", type=int, metavar="N", help="from each file, N runs that halt and N others")
    options = parser.parse_args()

    replayer = Replayer(Config())
    picked = [pair for path in options.files for pair in chosen(path, replayer, options.most)]
    if not picked:
        parser.error("there is no run to play")
    runs = [run for run, _ in picked]
    print(f"{len(runs)} runs, of which replay halts {sum(halts for _, halts in picked)}.", flush=True)
    agreed = [asyncio.run(agrees(api, runs, replayer)) for api in options.api or APIS]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
