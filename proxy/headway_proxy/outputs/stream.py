"""`GET /api/events`: the live stream, as server-sent events."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from aiohttp import web
from prometheus_client import Counter

from headway_proxy.build import build_name
from headway_proxy.engine.events import RunEvent
from headway_proxy.outputs.public import describe_event, heading, to_json

KEEP_ALIVE = 15.0  # Seconds; well within the idle limits of load balancers.
MOST_WAITING = 2000  # Events, for one reader.

Line = tuple[str, bytes]  # A run's id, and an event of that run as JSON.


def lines_of(events: Sequence[RunEvent]) -> list[Line]:
    return [(event.run_id, to_json(describe_event(event))) for event in events]


class LiveStream:
    def __init__(self, dropped: Counter) -> None:
        self.readers: set[_Reader] = set()
        self.on_new_reader: Callable[[], Awaitable[None]] | None = None
        self._dropped = dropped

    def __call__(self, events: Sequence[RunEvent]) -> None:
        if self.readers:
            self.show(lines_of([event for event in events if self._is_wanted(event.run_id)]))

    def show(self, lines: Sequence[Line]) -> None:
        for reader in self.readers:
            for run_id, line in lines:
                if reader.runs and run_id not in reader.runs:
                    continue
                if len(reader.waiting) == reader.waiting.maxlen:
                    reader.missed += 1
                    self._dropped.labels("stream").inc()
                reader.waiting.append(line)
                reader.has_news.set()

    async def serve(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(
            headers={
                "Content-Type": "text/event-stream",
                "Cache-Control": "no-store",
                "X-Accel-Buffering": "no",
                "Headway-Build": build_name(),
            }
        )
        reader = _Reader(frozenset(filter(None, request.query.getall("run", ()))))
        self.readers.add(reader)
        try:
            if self.on_new_reader:
                await self.on_new_reader()
            await response.prepare(request)
            await response.write(b": connected\n\n")
            while True:
                await response.write(await reader.next_chunk())
        except ConnectionError:
            return response
        finally:
            self.readers.discard(reader)

    def _is_wanted(self, run_id: str) -> bool:
        return any(not reader.runs or run_id in reader.runs for reader in self.readers)


class _Reader:
    def __init__(self, runs: frozenset[str]) -> None:
        self.runs = runs  # Empty for all of them.
        self.waiting: deque[bytes] = deque(maxlen=MOST_WAITING)
        self.missed = 0
        self.has_news = asyncio.Event()

    async def next_chunk(self) -> bytes:
        with suppress(TimeoutError):
            async with asyncio.timeout(KEEP_ALIVE):
                await self.has_news.wait()
        gap = [to_json(heading("gap") | {"missed": self.missed})] if self.missed else []
        chunk = b"".join(b"data: %b\n\n" % line for line in (*gap, *self.waiting))
        self.missed = 0
        self.waiting.clear()
        self.has_news.clear()
        return chunk or b": keep-alive\n\n"
