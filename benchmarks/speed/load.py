"""Agents played against a server, with every answer checked."""

import asyncio
import math
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import TypeVar

from benchmarks.speed.agents import Agent
from benchmarks.speed.processes import Server
from benchmarks.speed.wire import BenchmarkError, Connection, Message

T = TypeVar("T")

_STALL_SECONDS = 120
_STAMP = re.compile(rb" @(\d+)")


@dataclass
class Lap:
    calls: int = 0
    seconds: float = 0
    cpu_seconds: float = 0
    delays: list[float] = field(default_factory=list)  # Of each call, or of each stamped token of a stream.


def check(server: Server, reply: Message) -> None:
    """A refusal, or a call that passed unjudged, would be cheaper than the work that is to be measured."""
    headers = reply.headers
    is_judged = "headway-decision" in headers and not headers.keys() & {
        "headway-degraded",
        "headway-unjudged",
    }
    is_whole = headers.get("content-type", "").startswith("application/") or reply.body.endswith(
        b"[DONE]\n\n"
    )
    if reply.status != 200 or not is_whole or (server.judges and not is_judged):
        raise BenchmarkError(f"{server.name} answered {reply}")


class Crowd:
    """Agents with a connection each. They carry on in each lap from where the last one left them."""

    def __init__(self, server: Server, agent: Callable[[random.Random], Agent], size: int) -> None:
        self.server = server
        self._agents = [agent(random.Random(seed)) for seed in range(size)]
        self._calls = [next(each) for each in self._agents]

    async def play(self, seconds: float = math.inf, *, calls: float = math.inf) -> Lap:
        """Each agent calls again as soon as it is answered, for `seconds` or `calls`, and at least once."""
        lap, deadline = Lap(), time.monotonic() + seconds

        async def drive(number: int, connection: Connection) -> None:
            made = 0
            while not made or (made < calls and time.monotonic() < deadline):
                await self._call(number, connection, lap)
                made += 1

        return await self._measure(lap, drive)

    async def trickle(self, rate: float, until: asyncio.Future) -> Lap:
        """Calls leave on a timetable, so that a stall delays all that fall within it and not just one."""
        lap, began = Lap(), time.monotonic()

        async def drive(number: int, connection: Connection) -> None:
            due = began + number / rate
            while not (until.done() and lap.calls):
                await asyncio.sleep(due - time.monotonic())
                await self._call(number, connection, lap)
                due += len(self._agents) / rate

        return await self._measure(lap, drive)

    async def _measure(self, lap: Lap, drive: Callable) -> Lap:
        with ExitStack() as stack:
            port = self.server.port
            connections = [stack.enter_context(closing(await Connection.open(port))) for _ in self._agents]
            cpu_before, began = self.server.cpu_seconds(), time.monotonic()
            driving = asyncio.gather(*(drive(*each) for each in enumerate(connections)))
            while not driving.done():
                answered = lap.calls
                if (await asyncio.wait([driving], timeout=_STALL_SECONDS))[1] and lap.calls == answered:
                    raise BenchmarkError(f"{self.server.name} answered nothing for {_STALL_SECONDS} s")
            driving.result()
            lap.seconds = time.monotonic() - began
            lap.cpu_seconds = self.server.cpu_seconds() - cpu_before
        return lap

    async def _call(self, number: int, connection: Connection, lap: Lap) -> None:
        began = time.perf_counter()
        reply = await connection.send(self._calls[number])
        took = time.perf_counter() - began
        check(self.server, reply)
        stamps = [(at - int(sent)) / 1e9 for at, piece in reply.arrivals for sent in _STAMP.findall(piece)]
        lap.delays += stamps or [took]
        lap.calls += 1
        self._calls[number] = self._agents[number].send(reply)


def alternating(contenders: Sequence[T], laps: int) -> Iterator[T]:
    """To and fro, so that a change in the machine's load falls on all alike."""
    for lap in range(laps):
        yield from reversed(contenders) if lap % 2 else contenders


def percentile(values: Sequence[float], percent: int) -> float:
    return sorted(values)[len(values) * percent // 100]
