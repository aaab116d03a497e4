"""Check that recorded runs get the same verdicts through the proxy, on each store, as from `headway replay`.

    python -m benchmarks.replay_over_http [--runs 200] FILE...

Each step is a POST of its arguments, named by `Headway-Tool`, to an upstream that answers with the recorded
result. The proxy's clock is set to the step's time. The exit status is 1 if any step is judged otherwise.
"""

import argparse
import asyncio
import json
import logging
import random
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from msgspec.structs import replace

from headway_proxy.config import Config
from headway_proxy.replay.judging import CALL_DURATION, Replayer, recorded_result, start_times
from headway_proxy.replay.reading import BadLine, RecordedRun, RecordedStep, read_runs
from tests.harness import Answer, Proxy, rigged
from tests.redis_server import RedisServer

Judged = tuple[str, str, str]  # A step's outcome, decision and reason.

HALTS = ("pause", "stop")
FRAMING = ("content-length", "content-encoding", "transfer-encoding")  # A recorded result is plain text.


def as_http_carries_it(run: RecordedRun) -> RecordedRun:
    """HTTP has no error flag and no user, and always has a status."""
    steps = [replace(step, is_error=None, user_turn=None, status=step.status or 200) for step in run.steps]
    return replace(run, steps=steps)


def read(path: Path) -> Iterator[RecordedRun]:
    with path.open("rb") as file:
        for run in read_runs(file):
            if isinstance(run, BadLine):
                sys.exit(f"{path}:{run.number}: {run.cause}")
            yield as_http_carries_it(run)


def replayed(replayer: Replayer, run: RecordedRun) -> list[Judged]:
    return [
        (step.classification.outcome.value, step.verdict.decision.value, str(step.verdict.reason))
        for step in replayer.play(run)
        if step.classification
    ]


def is_halted(steps: Sequence[Judged]) -> bool:
    return bool(steps) and steps[-1][1] in HALTS


def choose(paths: Sequence[Path], count: int, seed: int) -> list[tuple[RecordedRun, list[Judged]]]:
    """Take in turn a halted and a finished run of each file, since halts are rare and matter most."""
    replayer, shuffler = Replayer(Config()), random.Random(seed)
    piles = []
    for path in paths:
        judged = [(run, replayed(replayer, run)) for run in read(path)]
        shuffler.shuffle(judged)
        piles += [[pair for pair in judged if is_halted(pair[1]) == halted] for halted in (True, False)]
    return list(islice(filter(None, chain.from_iterable(zip_longest(*piles))), count))


async def send(proxy: Proxy, name: str, step: RecordedStep, started: float) -> Judged:
    clock, result = proxy.rig.clock, recorded_result(step)

    async def take_time() -> None:
        clock.now = started + CALL_DURATION

    headers = {"content-type": "text/plain"} | {
        header: value for header, value in result.headers.items() if header not in FRAMING
    }
    answer = Answer(result.body.encode("utf-8", "surrogatepass"), result.status, headers, take_time)
    clock.now = started
    seen = await proxy.call(
        "/",
        answer,
        run=name,
        wait=0,
        # Replay cannot see credentials, and takes a refused one to have been presented.
        headers={"Headway-Tool": step.tool, "Authorization": "Bearer recorded"},
        data=json.dumps(step.args).encode(),
        allow_redirects=False,
    )
    if seen["Degraded"]:
        return "degraded", seen["Degraded"], ""
    return seen["Outcome"], seen.decision, seen["Reason"] or ""


async def relayed(proxy: Proxy, name: str, run: RecordedRun) -> list[Judged]:
    steps: list[Judged] = []
    for step, started in zip(run.steps, start_times(run.steps), strict=True):
        steps.append(await send(proxy, name, step, started))
        if is_halted(steps):
            break
    return steps


async def count_differences(store: str, chosen: Sequence[tuple[RecordedRun, list[Judged]]]) -> int:
    differing = 0
    async with rigged(store) as rig:
        proxy = await rig.start()
        for index, (run, expected) in enumerate(chosen):
            pairs = zip_longest(expected, await relayed(proxy, f"run-{index}", run))
            for number, (by_replay, by_proxy) in enumerate(pairs, start=1):
                if by_replay != by_proxy:
                    print(f"  {run.id!r}, step {number}: replay {by_replay}, proxy {by_proxy}")
                    differing += 1
                    break
    return differing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--runs", type=int, default=200, help="how many runs to play (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="for the choice of runs (default: 0)")
    options = parser.parse_args()
    logging.getLogger("headway").setLevel(logging.ERROR)

    chosen = choose(options.files, options.runs, options.seed)
    if not chosen:
        parser.error("there is no run to play")
    steps, halted = sum(len(steps) for _, steps in chosen), sum(is_halted(steps) for _, steps in chosen)
    print(f"{len(chosen)} runs, {steps} steps; replay halts {halted} of the runs.")
    failed = False
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as redis:
        for name, store in (("memory", "memory"), ("redis", redis.url)):
            differing = asyncio.run(count_differences(store, chosen))
            print(f"{name}: {len(chosen) - differing} runs agree at every step, {differing} differ.")
            failed = failed or differing > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
