"""CPU per request of `headway serve`, beside an aiohttp relay that inspects nothing.

    python benchmarks/overhead.py [--redis redis://127.0.0.1:6379/0]

The upstream and each proxy are separate processes on loopback. The proxies take laps in turn, so that
a change in the machine's load falls on all of them. Only the proxy's own CPU time (user and system) is
counted, not that of the load generator, the upstream or Redis.
"""

import argparse
import asyncio
import os
import platform
import socket
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import psutil
import uvloop
from search_upstream import sentence

HERE = Path(__file__).resolve().parent
HEADWAY = Path(sysconfig.get_path("scripts")) / "headway"
STARTUP_SECONDS = 60
LAP_SECONDS = 120
HEALTHY = {"Headway-Decision": "allow", "Headway-Outcome": "success", "Headway-Degraded": None}


@dataclass
class Proxy:
    name: str
    port: int
    process: psutil.Process
    judges: bool
    microseconds: list[float] = field(default_factory=list)  # CPU per request, for each lap.

    def cpu_seconds(self) -> float:
        times = self.process.cpu_times()
        return float(times.user + times.system)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(port: int, *command: object) -> Iterator[psutil.Process]:
    """Run a server with its default settings, whatever the caller's directory and variables say."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HEADWAY_")}
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            list(map(str, command)), cwd=directory, env=environment, stdout=log, stderr=log
        )
        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"A server did not start:\n{log.read()}")
                time.sleep(0.05)
            yield psutil.Process(server.pid)
        finally:
            server.kill()
            server.wait()


def start_proxies(stack: ExitStack, redis: str | None) -> list[Proxy]:
    port = free_port()
    stack.enter_context(serving(port, sys.executable, HERE / "search_upstream.py", port))
    upstream = f"http://127.0.0.1:{port}"
    port = free_port()
    process = stack.enter_context(serving(port, sys.executable, HERE / "bare_relay.py", port, upstream))
    proxies = [Proxy("bare aiohttp relay", port, process, judges=False)]
    stores = {"memory": "memory"} | ({"Redis": redis} if redis else {})
    for name, store in stores.items():
        port = free_port()
        addresses = ("--listen", f"127.0.0.1:{port}", "--admin", "127.0.0.1:0")
        command = (HEADWAY, "serve", "--upstream", f"search={upstream}", "--store", store, *addresses)
        proxies.append(
            Proxy(f"Headway, {name}", port, stack.enter_context(serving(port, *command)), judges=True)
        )
    return proxies


async def play_run(session: aiohttp.ClientSession, proxy: Proxy, steps: int) -> None:
    """An agent that asks a new question at each step, and so is never stuck."""
    url = f"http://127.0.0.1:{proxy.port}/r/{uuid.uuid4().hex}/search/v1/find"
    for _ in range(steps):
        async with session.get(url, params={"q": sentence(5), "limit": 3}) as response:
            body = await response.read()
        verdict = {name: response.headers.get(name) for name in HEALTHY}
        if response.status != 200 or (proxy.judges and verdict != HEALTHY):
            raise SystemExit(f"{proxy.name} answered {response.status} with {verdict}: {body[:300]!r}")


async def play_lap(session: aiohttp.ClientSession, proxy: Proxy, options: argparse.Namespace) -> float:
    """Returns the proxy's CPU time per request, in microseconds."""
    runs = iter(range(options.runs))

    async def agent() -> None:
        for _ in runs:
            await play_run(session, proxy, options.steps)

    before = proxy.cpu_seconds()
    async with asyncio.timeout(LAP_SECONDS):
        await asyncio.gather(*(agent() for _ in range(options.concurrency)))
    return float((proxy.cpu_seconds() - before) / (options.runs * options.steps) * 1e6)


async def measure(proxies: list[Proxy], options: argparse.Namespace) -> None:
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        connector=connector, headers={"Authorization": "Bearer demo"}
    ) as session:
        for proxy in proxies:
            await play_lap(session, proxy, options)  # To warm up.
        for lap in range(options.laps):
            print(f"lap {lap + 1} of {options.laps}", file=sys.stderr)
            for proxy in proxies if lap % 2 else reversed(proxies):
                proxy.microseconds.append(await play_lap(session, proxy, options))


def report(proxies: list[Proxy], options: argparse.Namespace) -> None:
    print(
        f"{options.laps} laps of {options.runs} runs x {options.steps} calls, "
        f"{options.concurrency} at a time, 1 KB JSON answers\n"
        f"Python {platform.python_version()}, aiohttp {aiohttp.__version__}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores\n"
    )
    print(f"{'':20}{'CPU per request':>16}{'range':>14}{'ratio':>8}")
    baseline = statistics.median(proxies[0].microseconds)
    for proxy in proxies:
        median = statistics.median(proxy.microseconds)
        spread = f"{min(proxy.microseconds):.0f}-{max(proxy.microseconds):.0f}"
        print(f"{proxy.name:20}{median:>13.0f} us{spread:>14}{median / baseline:>7.2f}x")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--redis", metavar="URL", help="also measure Headway with this Redis as its store")
    parser.add_argument("--laps", type=positive, default=7, help="measured laps for each proxy (7)")
    parser.add_argument("--runs", type=positive, default=96, help="runs in a lap (96)")
    parser.add_argument("--steps", type=positive, default=50, help="calls in a run (50)")
    parser.add_argument("--concurrency", type=positive, default=16, help="runs in progress at once (16)")
    options = parser.parse_args()
    if options.runs * options.steps < 1000:
        parser.error("a lap needs at least 1000 calls, because CPU time is counted in steps of 10 ms")
    with ExitStack() as stack:
        proxies = start_proxies(stack, options.redis)
        uvloop.run(measure(proxies, options))
    report(proxies, options)


if __name__ == "__main__":
    main()
