"""Memory for runs, open streams and long lines. Each figure comes from a fresh process."""

import asyncio
import random
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import mean

from benchmarks.speed.agents import listener, searcher
from benchmarks.speed.cost import AGENTS
from benchmarks.speed.load import Crowd, check
from benchmarks.speed.peers import MEMORY, REDIS, Stage
from benchmarks.speed.processes import HEADWAY, bare_environment, headway
from benchmarks.speed.results import Row, Sizes, Target
from benchmarks.speed.upstream import HELD
from benchmarks.speed.wire import BenchmarkError, Connection, fetch, read_body, read_chunks, read_head

_SHORT_STEPS = 3
_STREAM_SECONDS = 60
_LINE_GROWTH_MB = 10  # A few copies of what is inspected, which is 1 MB.
_CALL_START = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"save","arguments":{"data":"'
_MCP_SERVER = """
import sys
for number, line in enumerate(sys.stdin.buffer):
    print('{"jsonrpc":"2.0","id":%d,"result":{"content":[],"bytes":%d}}' % (number, len(line)), flush=True)
"""


async def _fill(stage: Stage, runs: int, steps: int) -> tuple[float, int]:
    """Returns the rise in RSS for each run, and the RSS at the end."""
    each = -(-runs // AGENTS)
    with headway(MEMORY, stage.settings(runs={"max_in_memory": (each + 100) * AGENTS})) as server:
        await Crowd(server, searcher, AGENTS).play(calls=min(100, each * 10))
        before = server.rss()
        await Crowd(server, partial(searcher, steps=steps), AGENTS).play(calls=each * steps)
        return (server.rss() - before) / (each * AGENTS), server.rss()


async def _in_redis(stage: Stage, steps: int) -> float:
    (server,) = stage.servers(REDIS)
    known = set(stage.redis.scan_iter("headway:run:*", 1000))
    await Crowd(server, partial(searcher, steps=steps), AGENTS).play(calls=steps)
    added = set(stage.redis.scan_iter("headway:run:*", 1000)) - known
    return mean(stage.redis.memory_usage(key, samples=0) for key in added)


async def full_window(stage: Stage, sizes: Sizes) -> Row:
    row = Row("State of a run with a full window")
    for steps in sizes.full_steps:
        in_memory, _ = await _fill(stage, sizes.full_runs, steps)
        for name, size in {MEMORY: in_memory, "Redis itself": await _in_redis(stage, steps)}.items():
            row.figures.setdefault(name, {})[f"KB after {steps:,} steps"] = size / 1e3
            row.targets.append(Target(f"{name}: a run of {steps:,} steps", size / 1e3, 64, "KB"))
    return row


async def short_runs(stage: Stage, sizes: Sizes) -> Row:
    each, rss = await _fill(stage, sizes.short_runs, _SHORT_STEPS)
    projected = (rss + each * (100_000 - sizes.short_runs)) / 1e6
    what = "RSS with 100,000" + ("" if sizes.short_runs == 100_000 else ", projected")
    return Row(
        f"{sizes.short_runs:,} runs of {_SHORT_STEPS} steps",
        {MEMORY: {"KB a run": each / 1e3, "RSS MB": rss / 1e6}},
        [Target(what, projected, 1000, "MB")],
    )


async def open_streams(stage: Stage, sizes: Sizes) -> Row:
    """The upstream holds every stream after its first token, until all are open."""
    with headway(MEMORY, stage.settings()) as server, ExitStack() as stack:
        await Crowd(server, listener, 1).play(calls=1)
        before, streams = server.rss(), []
        async with asyncio.timeout(_STREAM_SECONDS):
            for number in range(sizes.streams):
                connection = stack.enter_context(closing(await Connection.open(server.port)))
                connection.write(next(listener(random.Random(number), HELD)))
                reply = await read_head(connection.reader)
                if reply.status == 200:
                    await anext(read_chunks(connection.reader))
                    streams.append((connection, reply))
            rss = server.rss()
            await fetch(stage.api.port, "/release")
            for connection, reply in streams:
                check(server, await read_body(connection.reader, reply))
    return Row(
        "Open streams on one worker",
        {MEMORY: {"KB a stream": (rss - before) / sizes.streams / 1e3, "RSS MB": rss / 1e6}},
        [Target("open at once, and ended whole", len(streams), sizes.streams, "", at_least=True)],
    )


def _peak_after_a_line(proxy: subprocess.Popen, number: int, megabytes: int) -> float:
    """The most RSS that the proxy has ever had, in MB, once its server has answered."""
    proxy.stdin.writelines([_CALL_START % number, *[b"A" * 1_000_000] * megabytes, b'"}}}\n'])
    proxy.stdin.flush()
    answer = proxy.stdout.readline()
    if not (received := re.search(rb'"bytes":(\d+)', answer)) or int(received[1]) < megabytes * 1e6:
        raise BenchmarkError(f"headway mcp answered {answer[:300]!r}")
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{proxy.pid}/status").read_text())[0]) * 1024 / 1e6


def _peaks(megabytes: int) -> tuple[float, float]:
    command, pipe = [HEADWAY, "mcp", "--", sys.executable, "-c", _MCP_SERVER], subprocess.PIPE
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(
            command, cwd=home, env=bare_environment(Path(home)), stdin=pipe, stdout=pipe, stderr=pipe
        ) as proxy,
    ):
        return _peak_after_a_line(proxy, 0, 0), _peak_after_a_line(proxy, 1, megabytes)


async def long_line(stage: Stage, sizes: Sizes) -> Row:
    before, after = await asyncio.to_thread(_peaks, sizes.line_megabytes)
    return Row(
        f"A {sizes.line_megabytes} MB line through headway mcp",
        {MEMORY: {"peak RSS MB before": before, "after": after}},
        [Target("rise in peak RSS", after - before, _LINE_GROWTH_MB, "MB")],
    )
