"""What one run's heaviest work costs, and how long it makes others wait."""

import asyncio
import itertools
import json
import multiprocessing
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from statistics import median

import uvloop

from benchmarks.speed.agents import Agent, chat, find, message, new_run, opening, searcher
from benchmarks.speed.content import SHAPES, WORDS, sentence, shaped
from benchmarks.speed.load import Crowd, check
from benchmarks.speed.peers import MEMORY, REDIS, RELAY, Stage
from benchmarks.speed.processes import Server, headway
from benchmarks.speed.results import Row, Sizes, Target
from benchmarks.speed.upstream import tool_request
from benchmarks.speed.wire import BROKEN, HOST, Call, Connection

_LARGE, _MEDIUM = 990_000, 100_000  # Bytes. A result past the inspection limit would only be checksummed.
_WIDE_RESULTS, _WIDE_BYTES = 30, 60_000
_REDIS_SECONDS = 0.05


def _fetcher(_: random.Random, upstream: str, shape: str, size: int, run: str = "") -> Agent:
    """With a run, all its calls are of that one."""
    while True:
        yield Call(run or new_run(), f"/{upstream}/shaped?{shape}={size}")


async def large_result(stage: Stage, sizes: Sizes) -> Row:
    row = Row("CPU for a 1 MB JSON result of each shape")
    for server, shape in itertools.product(stage.servers(RELAY, MEMORY), SHAPES):
        agent = Crowd(server, partial(_fetcher, upstream="files", shape=shape, size=_LARGE), 1)
        await agent.play(calls=1)
        laps = [await agent.play(calls=1) for _ in range(sizes.laps)]
        row.figures.setdefault(server.name, {})[f"{shape}, ms"] = (
            median(lap.cpu_seconds for lap in laps) * 1e3
        )
    row.targets = [Target("the dearest shape", max(row.figures[MEMORY].values()), 20, "ms")]
    return row


def _send_burst(port: int, calls: int) -> None:
    fetcher = partial(_fetcher, upstream="files", shape="records", size=_LARGE, run=new_run())
    uvloop.run(Crowd(Server("The burst's proxy", port), fetcher, calls).play(calls=1))


async def burst(stage: Stage, sizes: Sizes) -> Row:
    """A stall delays only one call of an agent that waits for each, so these leave on a timetable."""
    row = Row(f"A 100 KB call beside another run's {sizes.parallel_calls} results of 1 MB")
    fetcher, loop = (
        partial(_fetcher, upstream="tools", shape="records", size=_MEDIUM),
        asyncio.get_running_loop(),
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.nice, (5,)) as pool:
        await loop.run_in_executor(pool, _send_burst, stage.files.port, 1)
        for server in stage.servers(RELAY, MEMORY):
            agent, alone, beside = Crowd(server, fetcher, 4), [], []
            await agent.play(calls=1)
            for _ in range(sizes.laps):
                quiet = asyncio.ensure_future(asyncio.sleep(sizes.lap_seconds))
                alone += (await agent.trickle(20, quiet)).delays
                sending = loop.run_in_executor(pool, _send_burst, server.port, sizes.parallel_calls)
                beside += (await agent.trickle(20, sending)).delays
                sending.result()
            seconds = {"alone": median(alone), "beside": median(beside), "slowest beside": max(beside)}
            row.figures[server.name] = {f"{what}, ms": value * 1e3 for what, value in seconds.items()}
    ours = row.figures[MEMORY]
    row.targets = [Target("median against its time alone", ours["beside, ms"] / ours["alone, ms"], 10, "x")]
    return row


def _wide_request(rng: random.Random, shape: str) -> Call:
    calls = [tool_request(sentence(rng, 7))["tool_calls"][0] for _ in range(_WIDE_RESULTS)]
    asked = json.dumps({"role": "assistant", "content": None, "tool_calls": calls}).encode()
    told = [
        message("tool", shaped(shape, _WIDE_BYTES, rng).decode(), tool_call_id=call["id"]) for call in calls
    ]
    return chat(new_run(), [*opening(rng), asked, *told])


async def _longest_stall(server: Server, call: Call) -> float:
    """Of health checks that follow each other without a pause while the call is under way."""
    with (
        closing(await Connection.open(server.port)) as caller,
        closing(await Connection.open(server.port)) as checker,
    ):
        sending, longest = asyncio.ensure_future(caller.send(call)), 0.0
        while not sending.done():
            began = time.perf_counter()
            await checker.send(Call("control", "/_headway/health"))
            longest = max(longest, time.perf_counter() - began)
        check(server, sending.result())
    return longest


async def wide_turn(stage: Stage, sizes: Sizes) -> Row:
    (server,), rng, stalls = stage.servers(MEMORY), random.Random(0), {}
    await _longest_stall(server, chat(new_run(), opening(rng)))  # It loads the prices.
    for shape in ("records", "numbers"):
        laps = [await _longest_stall(server, _wide_request(rng, shape)) for _ in range(sizes.laps)]
        stalls[f"longest wait, {shape}, ms"] = median(laps) * 1e3
    target = Target("another caller's longest wait", max(stalls.values()), 50, "ms")
    return Row(f"One turn with {_WIDE_RESULTS} results of 60 KB", {MEMORY: stalls}, [target])


async def _delay_answers(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter, seconds: float) -> None:
        async def write(data: bytes, due: float, earlier: asyncio.Task | None) -> None:
            await asyncio.sleep(due - time.monotonic())
            if earlier:  # Timers that are due together keep no order.
                await earlier
            if not sink.is_closing():
                sink.write(data)

        with closing(sink), suppress(*BROKEN):
            writing = None
            while data := await source.read(1 << 16):
                writing = asyncio.create_task(write(data, time.monotonic() + seconds, writing))

    answers, requests = await asyncio.open_connection(HOST, port)
    await asyncio.gather(carry(reader, requests, 0), carry(answers, writer, _REDIS_SECONDS))


def _worker(rng: random.Random, run: str) -> Agent:
    while True:
        yield find(run or new_run(), rng.sample(WORDS, 5))


async def distant_redis(stage: Stage, sizes: Sizes) -> Row:
    link = await asyncio.start_server(partial(_delay_answers, stage.redis_server.port), HOST, 0)
    settings = stage.settings(store=f"redis://{HOST}:{link.sockets[0].getsockname()[1]}/0", secret="s" * 32)
    with closing(link), ExitStack() as stack:
        # In a thread, since the proxy speaks to Redis through this loop as it starts.
        server = await asyncio.to_thread(stack.enter_context, headway(REDIS, settings))

        async def milliseconds(run: str) -> float:
            workers = Crowd(server, partial(_worker, run=run), sizes.parallel_calls)
            return (await workers.play(calls=1)).seconds * 1e3

        await Crowd(server, searcher, 1).play(calls=1)
        laps = [(await milliseconds(""), await milliseconds(new_run())) for _ in range(sizes.laps)]
    await asyncio.sleep(_REDIS_SECONDS)  # For the link to see its connections end.
    apart, together = map(median, zip(*laps, strict=True))
    return Row(
        f"{sizes.parallel_calls} parallel calls, with Redis {_REDIS_SECONDS * 1e3:g} ms away",
        {REDIS: {"a run each, ms": apart, "one run, ms": together}},
        [Target("one run against a run each", together / apart, 3, "x")],
    )
