"""Both ends of the soak's calls in one process, so that what arrives can be compared with what was sent."""

import asyncio
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from enum import Enum, StrEnum, auto

from benchmarks.soak_fleet import Fleet
from benchmarks.soak_runs import Exchange
from benchmarks.speed.processes import Server
from benchmarks.speed.wire import BROKEN, LAST_CHUNK, Message, answer, chunk, head

_CALL_SECONDS = 30
_SABOTAGE_EVERY = 500
_EVENT = re.compile(rb".*?\n\n", re.DOTALL)


class Check(StrEnum):
    """The name of each is also that of the sabotage which must make it fail."""

    ALTERED = "no altered response"
    HALTED = "no healthy run halted"
    FAILED = "no failed call, but for those in flight on the killed proxy"
    TWICE = "no call received twice upstream"
    LOOPS = "every loop halted after recovery"
    SPEND = "the quota counts what was billed"
    MEMORY = "memory flat"


class Result(Enum):
    ANSWERED = auto()
    HALTED = auto()
    LOST = auto()


class Traffic:
    def __init__(self, sabotage: Check | None) -> None:
        self.calls = 0
        self.billed = self.at_risk = 0  # Tokens: in all, and of the calls whose charge a fault may have lost.
        self.counts: Counter[str] = Counter()
        self.breaches: dict[Check, list[str]] = defaultdict(list)
        self.on_arrival: Callable[[Server], None] | None = None  # Told which proxy has a call in flight.
        self._sabotage = sabotage
        self._in_flight: dict[int, tuple[Server, Exchange]] = {}
        self._received: set[int] = set()

    async def serve(self, request: Message, writer: asyncio.StreamWriter) -> None:
        """The upstream."""
        number = int(request.headers["x-request-id"])
        if number in self._received:
            self.breaches[Check.TWICE].append(f"call {number}, {request.start[1]}")
        self._received.add(number)
        if number not in self._in_flight or self._spoils(number, Check.FAILED):
            raise ConnectionResetError
        proxy, exchange = self._in_flight[number]
        self.billed += exchange.tokens * (2 if self._sabotage is Check.SPEND else 1)
        if self.on_arrival:
            self.on_arrival(proxy)
        body = exchange.answer + b" " * self._spoils(number, Check.ALTERED)
        if exchange.streamed:
            writer.write(head(exchange.status, "text/event-stream", None))
            for event in _EVENT.findall(body):
                writer.write(chunk(event))
                await asyncio.sleep(0)
            writer.write(LAST_CHUNK)
        else:
            writer.write(answer(body, exchange.status))

    async def send(self, fleet: Fleet, exchange: Exchange, *, healthy: bool) -> Result:
        proxy, connection = await fleet.connect()
        number = self.calls = self.calls + 1
        self._in_flight[number] = proxy, exchange
        label = f"{exchange.call.run}, call {number} through {proxy.name}"
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                for _ in range(1 + self._spoils(number, Check.TWICE)):
                    reply = await connection.send(exchange.call, f"X-Request-Id: {number}\r\n")
        except BROKEN as error:
            connection.close()
            if proxy is fleet.killed and not isinstance(error, TimeoutError):
                self.counts["lost on the killed proxy"] += 1
                self.at_risk += exchange.tokens
            else:
                self.breaches[Check.FAILED].append(f"{label}: {error!r}")
            return Result.LOST
        finally:
            del self._in_flight[number]
        fleet.release(proxy, connection)
        if reply.headers.keys() & {"headway-degraded", "headway-unjudged"}:
            self.counts["unjudged in the outage" if fleet.is_disrupted else "unjudged at other times"] += 1
            self.at_risk += exchange.tokens
        return self._compare(exchange, reply, label, number in self._received, healthy)

    def _compare(
        self, exchange: Exchange, reply: Message, label: str, arrived: bool, healthy: bool
    ) -> Result:
        headers = reply.headers
        halts = headers.get("headway-decision") in ("pause", "stop")
        if healthy and halts:
            self.breaches[Check.HALTED].append(f"{label}: {reply}")
            return Result.HALTED
        if halts and not arrived:
            return Result.HALTED
        if not arrived or headers.get("content-type") == "application/problem+json":  # Only Headway sends it.
            self.breaches[Check.FAILED].append(f"{label}: {reply}")
            return Result.LOST
        is_wrap_up = halts and "wrap-up" in headers.get("headway-modified", "")
        # The one other change that Headway may make: a note to a looping agent, in an MCP result.
        is_noted = not healthy and "headway-modified" in headers and exchange.call.target.endswith("/mcp")
        if (reply.status, reply.body) != (exchange.status, exchange.answer) and not (is_wrap_up or is_noted):
            self.breaches[Check.ALTERED].append(f"{label}: {reply}")
        return Result.ANSWERED

    def _spoils(self, number: int, check: Check) -> bool:
        return self._sabotage is check and number % _SABOTAGE_EVERY == 0
