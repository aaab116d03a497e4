"""Healthy runs and loops through three proxies on one store, while a proxy and any Redis primary are killed.

The exit status is 1 unless every check holds. benchmarks/README.md defines them.
"""

import argparse
import asyncio
import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice

import uvloop

from benchmarks.soak_fleet import Fleet
from benchmarks.soak_runs import HEALTHY, LOOPS, Exchange
from benchmarks.soak_traffic import Check, Result, Traffic
from benchmarks.speed.options import positive
from benchmarks.speed.processes import Server, free_port
from benchmarks.speed.wire import HOST, BenchmarkError, listen

LOOP_EVERY = 10  # Runs.
LOOP_CALLS = 22  # The most that a loop may still send upstream, once the fleet is whole.
LATE_CALLS = 4  # More on the local store: a proxy that finds the file locked goes on, and writes later.
# Shares of the runs that have begun.
FAULTS_AT, RECOVERED_BY, SETTLED_AT = 0.15, 0.35, 0.6
KEPT_SHARE = 0.01  # `runs.max_in_memory`, so that both of a proxy's shelves are full by SETTLED_AT.
GROWTH_MB = 2
SPEND_SLACK = 0.002  # For charges that were answered, but still on their way to the store at the kill.
NEVER_REACHED = 10**12  # Tokens. Under any cap, each model call reserves its cost and settles it.
OUTAGE_PAUSE = (
    0.05  # Between an agent's calls, so that a small soak still has traffic all through the outage.
)


class Soak:
    def __init__(self, options: argparse.Namespace, fleet: Fleet, traffic: Traffic) -> None:
        self._options, self._fleet, self._traffic = options, fleet, traffic
        self._numbers = iter(range(options.runs))
        self._faults_due, self._recovered = asyncio.Event(), asyncio.Event()
        self._early_loops: list[Iterator[Exchange]] = []
        self._healthy_left = options.runs - options.runs // LOOP_EVERY
        self._calls_owed = options.calls - options.runs // LOOP_EVERY * 4  # No loop is halted sooner.
        self.most_sent = 0  # By a loop, before it was halted.
        self.rss: dict[str, dict[float, float]] = defaultdict(dict)  # In MB, by proxy and share of the runs.

    async def play(self) -> None:
        await asyncio.gather(self._deal_faults(), *(self._agent() for _ in range(self._options.agents)))

    async def _deal_faults(self) -> None:
        await self._faults_due.wait()
        self._fleet.disrupt()
        killed = asyncio.Event()

        def kill(proxy: Server) -> None:
            self._traffic.on_arrival = None
            self._fleet.kill(proxy)
            killed.set()

        self._traffic.on_arrival = kill
        async with asyncio.timeout(60):
            await killed.wait()
        await self._fleet.recover()
        self._recovered.set()

    async def _agent(self) -> None:
        runs = self._options.runs
        for number in self._numbers:
            if number / runs >= FAULTS_AT:
                self._faults_due.set()
            if number / runs >= RECOVERED_BY:
                await self._recovered.wait()
                if self._early_loops:  # The failover may have lost their halts, so they try again.
                    await self._loop(self._early_loops.pop(), "loops from before recovery")
            if (number + 1) * 20 // runs > number * 20 // runs:
                for proxy in self._fleet.live:
                    self.rss[proxy.name][(number + 1) * 20 // runs / 20] = proxy.rss() / 1e6
            await self._run(number)
        while self._early_loops:
            await self._loop(self._early_loops.pop(), "loops from before recovery")

    async def _run(self, number: int) -> None:
        rng, is_loop = random.Random(number), number % LOOP_EVERY == LOOP_EVERY - 1
        kind = LOOPS[number // LOOP_EVERY % len(LOOPS)] if is_loop else rng.choice(HEALTHY)
        exchanges = kind(f"{kind.__name__}-{number}", rng)
        if not is_loop:
            spread = rng.uniform(0.3, 1.7) if self._healthy_left > 10 else 1
            length = max(1, math.ceil(self._calls_owed / self._healthy_left * spread))
            self._calls_owed, self._healthy_left = self._calls_owed - length, self._healthy_left - 1
            await self._follow(islice(exchanges, length), healthy=True)
        elif self._recovered.is_set():
            await self._loop(exchanges, "loops begun after recovery")
        else:
            await self._follow(islice(exchanges, LOOP_CALLS), healthy=False)
            self._early_loops.append(exchanges)

    async def _loop(self, exchanges: Iterator[Exchange], group: str) -> None:
        self._traffic.counts[group] += 1
        for sent, exchange in enumerate(islice(exchanges, 2 * LOOP_CALLS)):
            if await self._follow(iter([exchange]), healthy=False):
                self.most_sent = max(self.most_sent, sent)
                if sent <= LOOP_CALLS + LATE_CALLS * (self._options.store == "local"):
                    return
                fate = f"halted only after {sent} calls"
                break
        else:
            fate = "never halted"
        self._traffic.breaches[Check.LOOPS].append(f"{exchange.call.run}, of the {group}: {fate}")

    async def _follow(self, exchanges: Iterator[Exchange], *, healthy: bool) -> bool:
        """Whether the run was halted. A call that was lost is not sent again."""
        for exchange in exchanges:
            if await self._traffic.send(self._fleet, exchange, healthy=healthy) is Result.HALTED:
                return True
            if self._fleet.is_disrupted:
                await asyncio.sleep(OUTAGE_PAUSE)
        return False


def _settings(options: argparse.Namespace, sabotage: Check | None, port: int) -> dict[str, object]:
    kept = options.runs if sabotage is Check.MEMORY else math.ceil(options.runs * KEPT_SHARE)
    upstream = {"url": f"http://{HOST}:{port}", "exempt": sabotage is Check.LOOPS}
    return {
        "upstreams": {"tools": upstream, "openai": upstream},
        "runs": {"max_in_memory": kept},
        "limits": {"max_tokens": NEVER_REACHED} | ({"max_steps": 15} if sabotage is Check.HALTED else {}),
        "quotas": [{"per": "month", "max_tokens": NEVER_REACHED}],
    }


async def _check_spend(fleet: Fleet, traffic: Traffic) -> None:
    await asyncio.sleep(1)  # A stream is charged after its end.
    counted = await fleet.quota_tokens()
    said = f"The quota counted {counted:,} of {traffic.billed:,} tokens"
    print(f"{said}. {traffic.at_risk:,} were in calls that were lost or unjudged.")
    if abs(traffic.billed - counted) > traffic.at_risk + traffic.billed * SPEND_SLACK:
        traffic.breaches[Check.SPEND].append(said)


def _report(soak: Soak, fleet: Fleet, traffic: Traffic, store: str) -> bool:
    for what, number in sorted(traffic.counts.items()):
        print(f"{number:>9,} {what}")
    print(f"{soak.most_sent:>9,} calls of one loop at most, before its halt")
    shares = [tenth / 10 for tenth in range(1, 11)]
    print(f"\n{'RSS in MB, at':14}{''.join(f'{share:>7.0%}' for share in shares)}")
    for proxy in fleet.live:
        rss = soak.rss[proxy.name]
        print(f"{proxy.name:14}{''.join(f'{rss[at]:>7.1f}' if at in rss else ' ' * 7 for at in shares)}")
        if (rise := max(mb for at, mb in rss.items() if at >= SETTLED_AT) - rss[SETTLED_AT]) > GROWTH_MB:
            traffic.breaches[Check.MEMORY].append(
                f"{proxy.name} grew by {rise:.1f} MB after {SETTLED_AT:.0%}"
            )
    print()
    for check in Check:
        breaches = traffic.breaches[check]
        print(f"FAILED  {check}: {len(breaches)} against, such as" if breaches else f"ok      {check}")
        for breach in breaches[:3]:
            print(f"          {breach}")
    met_outage = store == "local" or traffic.counts["unjudged in the outage"]
    if not (felt := met_outage and traffic.counts["lost on the killed proxy"]):
        print("FAILED  the faults met no traffic, so this soak shows nothing. Make it larger.")
    return bool(felt) and not any(traffic.breaches.values())


async def _soak(options: argparse.Namespace) -> bool:
    sabotage = Check[options.sabotage.upper()] if options.sabotage else None
    traffic, port = Traffic(sabotage), free_port()
    with ExitStack() as stack:
        stack.callback((await listen(traffic.serve, port)).close)
        fleet = Fleet(stack, options.store, _settings(options, sabotage, port))
        stack.callback(fleet.close_connections)
        soak, began = Soak(options, fleet, traffic), time.monotonic()
        await soak.play()
        print(
            f"{traffic.calls:,} calls of {options.runs:,} runs in {time.monotonic() - began:.0f} s. "
            f"The fleet was whole {fleet.outage_seconds:.1f} s after the first kill."
        )
        await _check_spend(fleet, traffic)
        return _report(soak, fleet, traffic, options.store)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    add = parser.add_argument
    add(
        "--store",
        choices=["redis", "local"],
        default="redis",
        help="with Sentinel, or one file (%(default)s)",
    )
    add("--calls", type=positive, default=200_000, help="at least this many (%(default)s)")
    add("--runs", type=positive, default=10_000, help="one in ten is a loop (%(default)s)")
    add("--agents", type=positive, default=24, help="runs in progress at once (%(default)s)")
    add("--sabotage", choices=[check.name.lower() for check in Check], help="show that this check can fail")
    options = parser.parse_args()
    if options.runs < 10 * options.agents or options.runs < 100:
        parser.error("give at least 100 runs, and ten for each agent, so that the faults fall among them")
    try:
        raise SystemExit(0 if uvloop.run(_soak(options)) else 1)
    except (BenchmarkError, OSError) as error:
        raise SystemExit(f"The soak could not finish. {type(error).__name__}: {error}") from error


if __name__ == "__main__":
    main()
