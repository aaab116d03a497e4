"""Check that recorded runs get the same verdicts as LLM conversations through the proxy as from replay.

    python -m benchmarks.llm_replay [--most N] FILE...

Each batch of steps is one turn, sent with all the history before it, at the batch's time on the proxy's
clock. A turn's verdict is the gravest of its steps'. The exit status is 1 if any turn is judged otherwise.
"""

import argparse
import asyncio
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from headway_detectors.policy import gravest
from headway_proxy.config import Config
from headway_proxy.replay.judging import CALL_DURATION, Replayer, recorded_result, start_times
from headway_proxy.replay.reading import BadLine, RecordedRun, RecordedStep, read_runs
from tests.harness import rigged
from tests.llm.histories import APIS, TASK, Said, Use
from tests.llm.provider import Client, provided

_WITH_AN_ERROR_FLAG = ("anthropic", "gemini")


class Batch(NamedTuple):
    at: float
    steps: list[RecordedStep]


def as_carried(run: RecordedRun, api: str) -> RecordedRun:
    """A result has no status and no headers, and arguments are always an object."""

    def carried(step: RecordedStep) -> RecordedStep:
        arguments = step.args if isinstance(step.args, dict) else {"input": step.args}
        is_error = bool(step.is_error) if api in _WITH_AN_ERROR_FLAG else None
        return replace(step, args=arguments, status=None, headers=None, is_error=is_error)

    return replace(run, steps=[carried(step) for step in run.steps])


def batches_of(run: RecordedRun) -> list[Batch]:
    batches: list[Batch] = []
    for step, at in zip(run.steps, start_times(run.steps), strict=True):
        if not batches or step.user_turn or at >= batches[-1].at + CALL_DURATION:
            batches.append(Batch(at, []))
        batches[-1].steps.append(step)
    return batches


def replayed(replayer: Replayer, run: RecordedRun) -> Iterator[tuple[Batch, tuple[str, str | None]]]:
    """Each batch up to the first halt, with its decision and reason."""
    verdicts = [step.verdict for step in replayer.play(run)]
    for batch in batches_of(run):
        own, verdicts = verdicts[: len(batch.steps)], verdicts[len(batch.steps) :]
        if own:
            verdict = gravest(own)
            yield batch._replace(steps=batch.steps[: len(own)]), (verdict.decision, verdict.reason or None)


async def first_difference(client: Client, api: str, name: str, run: RecordedRun, replayer: Replayer) -> str:
    history: list[object] = [TASK]
    for number, (batch, expected) in enumerate(replayed(replayer, run), start=1):
        client.proxy.rig.clock.now = batch.at
        if batch.steps[0].user_turn and number > 1:
            history += [Said("That is done."), f"Now for request {'a' * number}, please."]
            await client.send(api, history, run=name, wait=0)
        uses = (
            Use(step.tool, step.args, recorded_result(step).body, bool(step.is_error)) for step in batch.steps
        )
        history.append(Said(uses=tuple(uses)))
        seen = await client.send(api, history, run=name, wait=0)
        client.provider.asked.clear()
        if (found := (seen["Degraded"] or seen.decision, seen["Reason"])) != expected:
            return f"turn {number}: replay {' '.join(map(str, expected))}, proxy {' '.join(map(str, found))}"
    return ""


async def count_differences(api: str, runs: Sequence[RecordedRun], replayer: Replayer) -> int:
    differing = 0
    async with rigged() as rig, provided(rig) as provider:
        client = await provider.start(runs={"idle_expiry": "30d"})
        for index, run in enumerate(runs):
            if difference := await first_difference(
                client, api, f"run-{index}", as_carried(run, api), replayer
            ):
                print(f"  {run.id!r}, {difference}")
                differing += 1
    return differing


def chosen(path: Path, replayer: Replayer, most: int | None) -> Iterator[tuple[RecordedRun, bool]]:
    """Each run, with whether replay halts it."""
    counts = Counter[bool]()
    with path.open("rb") as file:
        for run in read_runs(file):
            if isinstance(run, BadLine):
                sys.exit(f"{path}:{run.number}: {run.cause}")
            halts = any(step.verdict.halts for step in replayer.play(as_carried(run, "chat")))
            counts[halts] += 1
            if most is None or counts[halts] <= most:
                yield run, halts
            if most is not None and min(counts[True], counts[False]) >= most:
                return


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--api", choices=APIS, action="append", help="to speak (default: each)")
    parser.add_argument("--most", type=int, metavar="N", help="from each file, N runs that halt and N others")
    options = parser.parse_args()
    logging.getLogger("headway").setLevel(logging.CRITICAL)

    replayer = Replayer(Config())
    picked = [pair for path in options.files for pair in chosen(path, replayer, options.most)]
    if not picked:
        parser.error("there is no run to play")
    runs = [run for run, _ in picked]
    print(f"{len(runs)} runs, of which replay halts {sum(halts for _, halts in picked)}.", flush=True)
    failed = False
    for api in options.api or APIS:
        differing = asyncio.run(count_differences(api, runs, replayer))
        print(f"{api}: {len(runs) - differing} runs agree at every turn, {differing} differ.", flush=True)
        failed = failed or differing > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
