"""`GET /api/events`: the live stream, as server-sent events."""

import asyncio
import logging
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from sqlite3 import Connection
from typing import TYPE_CHECKING, Literal, NoReturn

import msgspec
from aiohttp import web

from headway_proxy.build import build_name
from headway_proxy.engine.events import RunEvent
from headway_proxy.outputs.metrics import Tally
from headway_proxy.outputs.public import describe_event, heading, to_json
from headway_proxy.stores.base import StoreError
from headway_proxy.stores.database import Database

if TYPE_CHECKING:
    from headway_proxy.outputs.redis_channel import RedisChannel

KEEP_ALIVE = 15.0  # Seconds; well within the idle limits of load balancers.
MOST_WAITING = 2000  # Events, for one reader.

Line = tuple[str, bytes]  # A run's id, and an event of that run as JSON.


def lines_of(events: Sequence[RunEvent]) -> list[Line]:
    return [(event.run_id, to_json(describe_event(event))) for event in events]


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


class LiveStream:
    def __init__(self, dropped: Tally) -> None:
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
                    self._dropped[("stream",)] += 1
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


# A channel between the processes on the local store: a table that holds their latest messages.

_LOOK_EVERY = 0.1  # Seconds.
_KEPT_FOR = 10.0
_MOST_KEPT = 256
_LATEST = "SELECT coalesce(max(number), 0) FROM messages"


class LocalChannel:
    def __init__(self, database: Database) -> None:
        self._database, self._heard = database, 0

    async def listen(
        self, on_joining: Callable[[], Awaitable[None]], hear: Callable[[bytes], Awaitable[None]]
    ) -> NoReturn:
        database, epoch = self._database, b""
        while True:
            if epoch != database.epoch:
                [self._heard] = database.read(lambda file: file.execute(_LATEST).fetchone())
                epoch = database.epoch
                await on_joining()
            for number, message in database.read(self._unheard) if epoch else ():
                self._heard = number
                await hear(message)
            await asyncio.sleep(_LOOK_EVERY)

    async def publish(self, message: bytes) -> None:
        def add(file: Connection) -> None:
            values = self._database.clock() + _KEPT_FOR, message
            number = file.execute("INSERT INTO messages VALUES (NULL, ?, ?)", values).lastrowid
            file.execute("DELETE FROM messages WHERE number <= ? - ?", (number, _MOST_KEPT))

        await self._database.caught_up()
        self._database.write(add)

    async def close(self) -> None:
        """The store closes the file."""

    def _unheard(self, file: Connection) -> list[tuple[int, bytes]]:
        query = "SELECT number, value FROM messages WHERE number > ? ORDER BY number"
        return file.execute(query, (self._heard,)).fetchall()


# Carries events between the proxies on one store, so that any one's live stream shows them all.
#
# A proxy with readers keeps saying so, and the others publish only while they hear it: a fleet that nobody
# watches sends nothing.

_BATCH_SECONDS = 0.05
_MOST_WAITING = 5000
_BEAT = 2.0  # Seconds between a proxy's reminders that it has readers.
_WATCHED_FOR = 5 * _BEAT
_REST_AFTER_FAULT = 1.0

_log = logging.getLogger("headway")


class _Message(msgspec.Struct, array_like=True):
    sender: bytes
    says: Literal["joined", "watching", "events"]
    lines: list[Line] = []


class Fleet:
    def __init__(self, channel: "RedisChannel | LocalChannel", stream: LiveStream, dropped: Tally) -> None:
        self.channel = channel
        self._stream, self._dropped = stream, dropped
        self._name = secrets.token_bytes(8)
        self._waiting: list[Line] = []
        self._has_news = asyncio.Event()
        self._watched_until = 0.0
        self._has_complained = False

    def __call__(self, events: Sequence[RunEvent]) -> None:
        if not self._watched_until:
            return
        if time.monotonic() > self._watched_until:
            self._watched_until = 0.0
        elif len(self._waiting) >= _MOST_WAITING:
            self._dropped[("fleet",)] += len(events)
        else:
            self._waiting += lines_of(events)
            self._has_news.set()

    async def ask_for_events(self) -> None:
        if self._stream.readers:
            await self._publish(_Message(self._name, "watching"))

    async def keep_asking(self) -> None:
        while True:
            await asyncio.sleep(_BEAT)
            await self.ask_for_events()

    async def keep_sending(self) -> None:
        while True:
            await self._has_news.wait()
            await self.send()
            await asyncio.sleep(_BATCH_SECONDS)

    async def send(self) -> None:
        lines, self._waiting = self._waiting, []
        self._has_news.clear()
        if lines and not await self._publish(_Message(self._name, "events", lines)):
            self._dropped[("fleet",)] += len(lines)

    async def keep_listening(self) -> None:
        while True:
            try:
                await self.channel.listen(self._join, self._hear)
            except Exception as error:  # Whatever a server or a Sentinel said, try again.
                self._complain(error)
            await asyncio.sleep(_REST_AFTER_FAULT)

    async def _join(self) -> None:
        self._has_complained = False
        await self._publish(_Message(self._name, "joined"))
        await self.ask_for_events()

    async def _hear(self, data: bytes) -> None:
        with suppress(msgspec.DecodeError):  # A later release may have more to say.
            message = msgspec.msgpack.decode(data, type=_Message)
            if message.sender == self._name:
                return
            if message.says == "joined":
                await self.ask_for_events()
            elif message.says == "watching":
                self._watched_until = time.monotonic() + _WATCHED_FOR
            else:
                self._stream.show(message.lines)

    async def _publish(self, message: _Message) -> bool:
        try:
            await self.channel.publish(msgspec.msgpack.encode(message))
        except StoreError as error:
            self._complain(error)
            return False
        return True

    def _complain(self, error: Exception) -> None:
        # The local store gives its own warning.
        if self._stream.readers and not (self._has_complained or isinstance(self.channel, LocalChannel)):
            self._has_complained = True
            _log.warning(
                "The live stream shows only this proxy, as Redis gave %s.",
                type(error.__cause__ or error).__name__,
            )
