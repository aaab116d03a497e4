"""CPU, latency, throughput and memory for each kind of call."""

import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median

from benchmarks.speed import agents
from benchmarks.speed.load import Crowd, Lap, alternating, percentile
from benchmarks.speed.peers import DIRECT, LITELLM, MEMORY, NGINX, REDIS, RELAY, Stage
from benchmarks.speed.processes import cpu_seconds
from benchmarks.speed.results import Row, Sizes, Target
from benchmarks.speed.upstream import STAMPED, STAMPED_GAP, TOKENS

CPU, P50, P99 = "CPU us/call", "added p50 ms", "added p99 ms"
AGENTS = 16
_EVERYONE = (DIRECT, NGINX, RELAY, LITELLM, MEMORY)
_STEPS_A_LAP, _EARLY_STEP = 32, 50  # Redis takes a snapshot every 32 steps, so each lap has one.

Kind = Callable[[random.Random], agents.Agent]


def _microseconds(lap: Lap) -> float:
    return lap.cpu_seconds / lap.calls * 1e6


async def _compare(
    stage: Stage, sizes: Sizes, names: tuple[str, ...], busy: Kind, lone: Kind | None = None
) -> dict[str, dict[str, float]]:
    """CPU and throughput come from many agents at once, latency from one alone, so that it never queues."""
    pairs = [(Crowd(each, busy, AGENTS), Crowd(each, lone or busy, 1)) for each in stage.servers(*names)]
    laps: dict[str, list[Lap]] = {crowd.server.name: [] for crowd, _ in pairs}
    delays: dict[str, list[float]] = {name: [] for name in laps}
    for crowd, single in pairs:
        await crowd.play(sizes.lap_seconds)
        await single.play(calls=1)
    for crowd, single in alternating(pairs, sizes.laps):
        laps[crowd.server.name].append(await crowd.play(sizes.lap_seconds))
        delays[crowd.server.name] += (await single.play(sizes.lap_seconds)).delays
    figures = {}
    for crowd, _ in pairs:
        name = crowd.server.name
        costs = [_microseconds(lap) for lap in laps[name]]
        figures[name] = {
            CPU: median(costs),
            "least": min(costs),
            "most": max(costs),
            P50: (percentile(delays[name], 50) - percentile(delays[DIRECT], 50)) * 1e3,
            P99: (percentile(delays[name], 99) - percentile(delays[DIRECT], 99)) * 1e3,
            "p99 ms": percentile(delays[name], 99) * 1e3,
            "timed": len(delays[name]),
            "calls/s": median(lap.calls / lap.seconds for lap in laps[name]),
            "RSS MB": crowd.server.rss() / 1e6,
        }
    return figures


def _cpu_target(row: Row, name: str, limit: float) -> Target:
    return Target("CPU against the bare relay", row.figures[name][CPU] / row.figures[RELAY][CPU], limit, "x")


def _latency_target(row: Row) -> Target:
    peer = row.figures.get(LITELLM)
    share = row.figures[MEMORY][P50] / peer[P50] if peer else None
    return Target("added p50 against LiteLLM's", share, 1 / 20, "x")


async def tool(stage: Stage, sizes: Sizes) -> Row:
    row = Row("1 KB JSON tool call", await _compare(stage, sizes, _EVERYONE, agents.searcher))
    row.targets = [_cpu_target(row, MEMORY, 1.5)]
    return row


async def redis(stage: Stage, sizes: Sizes) -> Row:
    row = Row("The same on Redis", await _compare(stage, sizes, (DIRECT, RELAY, REDIS), agents.searcher))
    (server,), pid = stage.servers(REDIS), stage.redis.info()["process_id"]
    stage.redis.config_resetstat()
    cpu_before = cpu_seconds(pid)
    lap = await Crowd(server, agents.searcher, AGENTS).play(sizes.lap_seconds * sizes.laps)
    row.figures["Redis itself"] = {CPU: (cpu_seconds(pid) - cpu_before) / lap.calls * 1e6}
    # The store speaks only in scripts. Rounding drops the few that the proxy runs in the background.
    commands = stage.redis.info("commandstats")
    scripts = sum(counts["calls"] for name, counts in commands.items() if name.startswith("cmdstat_eval"))
    trips = Target("round trips a call", round(scripts / lap.calls, 1), 2, "")
    row.targets = [_cpu_target(row, REDIS, 2), trips]
    return row


async def small_llm(stage: Stage, sizes: Sizes) -> Row:
    row = Row("Small LLM call", await _compare(stage, sizes, _EVERYONE, agents.short_talker))
    row.targets = [_cpu_target(row, MEMORY, 2), _latency_target(row)]
    return row


async def large_llm(stage: Stage, sizes: Sizes) -> Row:
    row = Row("LLM call, 200 KB history", await _compare(stage, sizes, _EVERYONE, agents.long_talker))
    row.targets = [_cpu_target(row, MEMORY, 1.8), _latency_target(row)]
    return row


async def stream(stage: Stage, sizes: Sizes) -> Row:
    """Its latency is that of each token, and its throughput is bounded by the model's pace."""
    sizes = replace(sizes, laps=(sizes.laps + 1) // 2)  # A lap cannot be shorter than a stream.
    figures = await _compare(stage, sizes, _EVERYONE, agents.listener, partial(agents.listener, user=STAMPED))
    row = Row(f"Stream of {TOKENS} tokens", figures)
    prompt = Target(
        "a token's delay, p99, against the gap to the next",
        figures[MEMORY]["p99 ms"],
        STAMPED_GAP * 1e3,
        "ms",
    )
    row.targets = [_cpu_target(row, MEMORY, 1.5), prompt]
    return row


async def late_step(stage: Stage, sizes: Sizes) -> Row:
    row = Row(f"Step {sizes.late_step:,} against step {_EARLY_STEP}")
    endless = partial(agents.searcher, steps=10**9)
    for server in stage.servers(MEMORY, REDIS):
        old, early, late = Crowd(server, endless, 2), [], []
        await old.play(calls=sizes.late_step - _STEPS_A_LAP // 2)
        for _ in range(sizes.laps * 4):
            young = Crowd(server, endless, 2)
            await young.play(calls=_EARLY_STEP - _STEPS_A_LAP // 2)
            early.append(_microseconds(await young.play(calls=_STEPS_A_LAP)))
            late.append(_microseconds(await old.play(calls=_STEPS_A_LAP)))
        row.figures[server.name] = {"early CPU us/call": median(early), "late CPU us/call": median(late)}
        row.targets.append(
            Target(f"{server.name}: late against early", median(late) / median(early), 1.2, "x")
        )
    return row
