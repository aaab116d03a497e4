"""What a large body does to the small calls beside it."""

import asyncio
import http.client
import multiprocessing
import os
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import psutil

from benchmarks.speed.agents import new_run, searcher
from benchmarks.speed.load import Crowd, alternating, percentile
from benchmarks.speed.peers import DIRECT, MEMORY, NGINX, RELAY, Stage
from benchmarks.speed.results import Row, Sizes, Target
from benchmarks.speed.wire import HOST, BenchmarkError

_RATE, _AGENTS = 400, 40  # A stall of up to 100 ms is seen in full.
_RESULT_BYTES, _PAUSE_SECONDS = 10_000_000, 0.1
_GROWTH_MB = 64


def _pull(port: int, target: str, seconds: float, pid: int | None) -> int:
    """Fetches the body again and again, and returns the most that the proxy's RSS rose meanwhile."""
    rss = (lambda: psutil.Process(pid).memory_info().rss) if pid else (lambda: 0)
    buffer, deadline = bytearray(4 << 20), time.monotonic() + seconds
    before = peak = rss()
    with closing(http.client.HTTPConnection(HOST, port, timeout=120)) as connection:
        while time.monotonic() < deadline:
            connection.request("GET", target, headers={"Headway-Run": new_run()})
            response = connection.getresponse()
            while response.readinto(buffer):
                peak = max(peak, rss())
            if response.status != 200 or response.length or response.getheader("Headway-Degraded"):
                raise BenchmarkError(
                    f"{target} was cut or refused: {response.status} {response.getheaders()}"
                )
            time.sleep(_PAUSE_SECONDS)
    return peak - before


async def neighbours(stage: Stage, sizes: Sizes) -> Row:
    """LiteLLM cannot take this rate of calls, so it has no part here."""
    bodies = {
        "result": f"/files/result?bytes={_RESULT_BYTES}",
        "download": f"/files/download?bytes={sizes.download_bytes}",
    }
    crowds = [Crowd(server, searcher, _AGENTS) for server in stage.servers(DIRECT, NGINX, RELAY, MEMORY)]
    delays: dict[tuple[str, str], list[float]] = defaultdict(list)
    growth: dict[str, int] = defaultdict(int)
    loop, seconds = asyncio.get_running_loop(), sizes.lap_seconds * 2
    # In a process of its own that yields to the small calls, so that only the proxy can delay them.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.nice, (5,)) as pool:
        await loop.run_in_executor(pool, _pull, stage.files.port, bodies["result"], 0.01, None)
        for crowd in crowds:
            await crowd.play(calls=5)
        for crowd in alternating(crowds, (sizes.laps + 1) // 2):
            name, process = crowd.server.name, crowd.server.process
            port, pid = (crowd.server.port, process.pid) if process else (stage.files.port, None)
            quiet = asyncio.ensure_future(asyncio.sleep(seconds))
            delays[name, "alone"] += (await crowd.trickle(_RATE, quiet)).delays
            for kind, target in bodies.items():
                pulling = loop.run_in_executor(pool, _pull, port, target, seconds, pid)
                delays[name, kind] += (await crowd.trickle(_RATE, pulling)).delays
                growth[name] = max(growth[name], pulling.result())
    row = Row(f"Small calls beside a 10 MB result and a {sizes.download_bytes / 1e9:g} GB download")
    for name, risen in growth.items():
        tails = {f"p99 ms, {kind}": percentile(delays[name, kind], 99) * 1e3 for kind in ("alone", *bodies)}
        row.figures[name] = tails | {"RSS rise MB": risen / 1e6}
    ours = row.figures[MEMORY]
    for kind in bodies:
        row.targets.append(
            Target(f"p99 beside the {kind}", ours[f"p99 ms, {kind}"] / ours["p99 ms, alone"], 2, "x")
        )
    row.targets.append(Target("rise in RSS", ours["RSS rise MB"], _GROWTH_MB, "MB"))
    return row
