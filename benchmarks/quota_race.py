"""Races callers through three proxies on Redis against one quota, and reports the overshoot."""

import argparse
import asyncio
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.speed.processes import ALL_CORES, Server, free_port, headway
from benchmarks.speed.wire import HOST, BenchmarkError, Call, Connection, Message, answer, listen
from tests.stores.deployments import deployed

PROXIES = 3
QUOTA = 5_000_000  # In tokens, which cost a dollar a million.
MEAN = 50_000
_WARM_UP_CALLS = 20  # For each proxy.

COSTS: dict[str, Callable[[random.Random], int]] = {
    "equal": lambda chance: 48_000,  # It does not divide the quota.
    "varied": lambda chance: round(MEAN * chance.lognormvariate(-0.5, 1)),
}


class Provider:
    """It keeps the bill itself, so that no figure rests on Headway's own count."""

    def __init__(self, seed: int) -> None:
        self.chance, self.cost = random.Random(seed), COSTS["equal"]
        self.bill: list[int] = []
        self.in_flight = self.most_in_flight = 0

    async def handle(self, request: Message, writer: asyncio.StreamWriter) -> None:
        self.bill.append(tokens := self.cost(self.chance))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await asyncio.sleep(
            self.chance.uniform(0.05, 0.15) + 0.2 * tokens / MEAN
        )  # Cheap answers come first.
        self.in_flight -= 1
        choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
        usage = {"prompt_tokens": tokens, "completion_tokens": 0}
        writer.write(answer(json.dumps({"choices": [choice], "usage": usage}).encode()))


async def ask(connection: Connection, run: str, model: str, key: str) -> bool:
    """False once the quota refuses it. The proxies count each key apart, so a new key is a new quota."""
    body = {"model": model, "messages": [{"role": "user", "content": f"Name part {random.random():.9f}."}]}
    seen = await connection.send(Call(run, "/llm/v1/chat/completions", json.dumps(body).encode()), key=key)
    is_refused = seen.status == 423 and seen.headers["headway-reason"] == "quota"
    if "headway-degraded" in seen.headers or not (seen.status == 200 or is_refused):
        raise BenchmarkError(f"A call was neither answered nor refused for the quota: {seen}")
    return not is_refused


async def warm_up(proxy: Server, model: str) -> None:
    async def once(number: int) -> None:
        with closing(await Connection.open(proxy.port)) as connection:
            await ask(connection, f"{model}-warm-up-{proxy.name}-{number}", model, f"{model}-{proxy.name}")

    await asyncio.gather(*map(once, range(_WARM_UP_CALLS)))


async def race(proxies: list[Server], model: str, callers: int) -> None:
    async def until_refused(number: int, connection: Connection) -> None:
        with closing(connection):
            while await ask(connection, f"{model}-{number}", model, model):
                pass

    connections = [await Connection.open(proxies[number % PROXIES].port) for number in range(callers)]
    await asyncio.gather(*(until_refused(*each) for each in enumerate(connections)))


async def measure(proxies: list[Server], port: int, options: argparse.Namespace) -> None:
    provider = Provider(options.seed)
    print("| Costs | Start | Overshoot: median, worst | In mean calls | Dearest call | At once | Seconds |")
    print("| --- " * 7 + "|")
    async with await listen(provider.handle, port):
        for costs, start in ((costs, start) for costs in COSTS for start in ("cold", "warm")):
            provider.cost, over, dearest, widths, seconds = COSTS[costs], [], 0, [], []
            for lap in range(options.laps):
                model = f"{costs}-{start}-{lap}"  # No proxy knows what it costs.
                if start == "warm":
                    await asyncio.gather(*(warm_up(proxy, model) for proxy in proxies))
                provider.bill, provider.most_in_flight, began = [], 0, time.monotonic()
                await race(proxies, model, options.callers)
                seconds.append(time.monotonic() - began)
                over.append(sum(provider.bill) - QUOTA)
                dearest = max(dearest, *provider.bill)
                widths.append(provider.most_in_flight)
            if min(over) < 0:
                raise BenchmarkError(f"Every caller was refused with {-min(over)} tokens' worth left")
            pair = statistics.median(over), max(over)
            cells = [
                *(costs, start, ", ".join(f"${one / 1e6:.3f}" for one in pair)),
                *(", ".join(f"{one / MEAN:.1f}" for one in pair), f"${dearest / 1e6:.3f}"),
                *(f"{statistics.median(widths):.0f}", f"{statistics.median(seconds):.1f}"),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
        for proxy in proxies:  # While the provider can still see its connections close.
            proxy.process.kill()
        await asyncio.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, default=200)
    parser.add_argument("--laps", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--redis", choices=["redis", "sentinel", "cluster"], default="redis")
    options, port = parser.parse_args(), free_port()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {
            "store": stack.enter_context(deployed(options.redis, folder)).url,
            "secret": "s" * 32,
            "upstreams": {"llm": f"http://{HOST}:{port}"},
            "prices": {"*": {"input": 1, "output": 1}},
            "quotas": [{"per": "month", "max_cost": QUOTA / 1e6, "each": "credential"}],
        }
        proxies = [
            stack.enter_context(headway(str(number), settings, ALL_CORES)) for number in range(PROXIES)
        ]
        asyncio.run(measure(proxies, port, options))


if __name__ == "__main__":
    main()
