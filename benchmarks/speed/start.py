"""Time to `--help` and to the first answer, beside that to import their libraries, and memory when idle."""

import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.speed.agents import Agent, find, new_run
from benchmarks.speed.content import WORDS
from benchmarks.speed.load import Crowd
from benchmarks.speed.peers import MEMORY, Stage
from benchmarks.speed.processes import ALL_CORES, HEADWAY, bare_environment, headway
from benchmarks.speed.results import Row, Sizes, Target
from benchmarks.speed.wire import BenchmarkError, fetch

_HELP_LIBRARIES = "import click"
_SERVE_LIBRARIES = (
    "import aiohttp.web, click, jmespath, msgspec, prometheus_client, uvloop, yaml; "
    "from pydantic import BaseModel"
)
_STALL_MS = 20


def _seconds(*command: object) -> float:
    with tempfile.TemporaryDirectory() as home:
        began = time.perf_counter()
        subprocess.run(
            list(map(str, command)), env=bare_environment(Path(home)), check=True, capture_output=True
        )
        return time.perf_counter() - began


def _reworder(rng: random.Random) -> Agent:
    """Its second call brings nothing new, which is when Headway embeds a question."""
    while True:
        run, words = new_run(), rng.sample(WORDS, 12)
        yield find(run, words)
        yield find(run, words[::-1])


async def start(stage: Stage, sizes: Sizes) -> Row:
    samples: dict[str, list[float]] = defaultdict(list)
    idle = []
    for _ in range(sizes.laps):
        samples["help imports"].append(_seconds(sys.executable, "-c", _HELP_LIBRARIES))
        samples["help"].append(_seconds(HEADWAY, "--help"))
        samples["ready imports"].append(_seconds(sys.executable, "-c", _SERVE_LIBRARIES))
        began = time.perf_counter()
        with headway(MEMORY, stage.settings(), ALL_CORES) as server:  # As many cores as the imports had.
            if (reply := await fetch(server.port, "/_headway/ready")).status != 200:
                raise BenchmarkError(f"Headway listens, but is not ready: {reply}")
            samples["ready"].append(time.perf_counter() - began)
            idle.append(server.rss() / 1e6)
            samples["stall"].append(max((await Crowd(server, _reworder, 1).play(calls=40)).delays))
    ms = {name: median(values) * 1e3 for name, values in samples.items()}
    stages = {"help": "--help", "ready": "ready to serve"}
    return Row(
        "Start",
        {label: {"ms": ms[key], "its imports, ms": ms[f"{key} imports"]} for key, label in stages.items()},
        [
            *(
                Target(f"{label} against its imports", ms[key] / ms[f"{key} imports"], 1.5, "x")
                for key, label in stages.items()
            ),
            Target("slowest of the first 40 calls, half of them reworded", ms["stall"], _STALL_MS, "ms"),
            Target("RSS when idle", median(idle), 80, "MB"),
        ],
    )
