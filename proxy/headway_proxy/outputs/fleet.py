"""Carries events between the proxies on one store, so that any one's live stream shows them all.

A proxy with readers keeps saying so, and the others publish only while they hear it: a fleet that nobody
watches sends nothing.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from sqlite3 import Connection
from typing import TYPE_CHECKING, Literal, NoReturn

import msgspec
from prometheus_client import Counter

from headway_proxy.engine.events import RunEvent
from headway_proxy.outputs.stream import Line, LiveStream, lines_of
from headway_proxy.stores.base import StoreError
from headway_proxy.stores.database import Database
from headway_proxy.system.loop import cancel_and_wait

if TYPE_CHECKING:
    from headway_proxy.outputs.redis_channel import RedisChannel

_BATCH_SECONDS = 0.05
_MOST_WAITING = 5000
_HEARTBEAT = 2.0  # Seconds between a proxy's reminders that it has readers.
_WATCHED_FOR = 5 * _HEARTBEAT
_RECONNECT_DELAY = 1.0

_log = logging.getLogger("headway")


class _Message(msgspec.Struct, array_like=True):
    sender: bytes
    says: Literal["joined", "watching", "events"]
    lines: list[Line] = []


class Fleet:
    def __init__(self, channel: "RedisChannel | LocalChannel", stream: LiveStream, dropped: Counter) -> None:
        self._channel = channel
        self._stream, self._dropped = stream, dropped
        self._name = secrets.token_bytes(8)
        self._waiting: list[Line] = []
        self._has_news = asyncio.Event()
        self._watched_until = 0.0
        self._has_warned = False
        stream.on_new_reader = self._ask_for_events
        work = self._keep_listening(), self._keep_sending(), self._keep_asking()
        self._tasks = [asyncio.create_task(each) for each in work]

    def __call__(self, events: Sequence[RunEvent]) -> None:
        if not self._watched_until:
            return
        if time.monotonic() > self._watched_until:
            self._watched_until = 0.0
        elif len(self._waiting) >= _MOST_WAITING:
            self._dropped.labels("fleet").inc(len(events))
        else:
            self._waiting += lines_of(events)
            self._has_news.set()

    async def close(self) -> None:
        try:
            await self._send()  # First, since a channel publishes only while it listens.
        finally:
            await cancel_and_wait(*self._tasks)
            await self._channel.close()

    async def _ask_for_events(self) -> None:
        if self._stream.readers:
            await self._publish(_Message(self._name, "watching"))

    async def _keep_asking(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT)
            await self._ask_for_events()

    async def _keep_sending(self) -> None:
        while True:
            await self._has_news.wait()
            await self._send()
            await asyncio.sleep(_BATCH_SECONDS)

    async def _send(self) -> None:
        lines, self._waiting = self._waiting, []
        self._has_news.clear()
        if lines and not await self._publish(_Message(self._name, "events", lines)):
            self._dropped.labels("fleet").inc(len(lines))

    async def _keep_listening(self) -> None:
        while True:
            try:
                await self._channel.listen(self._join, self._on_message)
            except Exception as error:  # Whatever a server or a Sentinel said, try again.
                self._warn(error)
            await asyncio.sleep(_RECONNECT_DELAY)

    async def _join(self) -> None:
        self._has_warned = False
        await self._publish(_Message(self._name, "joined"))
        await self._ask_for_events()

    async def _on_message(self, data: bytes) -> None:
        with suppress(msgspec.DecodeError):  # A later release may have more to say.
            message = msgspec.msgpack.decode(data, type=_Message)
            if message.sender == self._name:
                return
            if message.says == "joined":
                await self._ask_for_events()
            elif message.says == "watching":
                self._watched_until = time.monotonic() + _WATCHED_FOR
            else:
                self._stream.show(message.lines)

    async def _publish(self, message: _Message) -> bool:
        try:
            await self._channel.publish(msgspec.msgpack.encode(message))
        except StoreError as error:
            self._warn(error)
            return False
        return True

    def _warn(self, error: Exception) -> None:
        # The local store gives its own warning.
        if self._stream.readers and not (self._has_warned or isinstance(self._channel, LocalChannel)):
            self._has_warned = True
            _log.warning(
                "The live stream shows only this proxy, as Redis gave %s.",
                type(error.__cause__ or error).__name__,
            )


_POLL_SECONDS = 0.1
_KEPT_SECONDS = 10.0
_MOST_KEPT = 256
_LATEST = "SELECT coalesce(max(number), 0) FROM messages"


class LocalChannel:
    """For the processes on the local store: a table that holds their latest messages."""

    def __init__(self, database: Database) -> None:
        self._database, self._heard = database, 0

    async def listen(
        self, on_joining: Callable[[], Awaitable[None]], on_message: Callable[[bytes], Awaitable[None]]
    ) -> NoReturn:
        database, epoch = self._database, b""
        while True:
            if epoch != database.epoch:
                [self._heard] = database.read(lambda file: file.execute(_LATEST).fetchone())
                epoch = database.epoch
                await on_joining()
            for number, message in database.read(self._unheard) if epoch else ():
                self._heard = number
                await on_message(message)
            await asyncio.sleep(_POLL_SECONDS)

    async def publish(self, message: bytes) -> None:
        def add(file: Connection) -> None:
            values = self._database.clock() + _KEPT_SECONDS, message
            number = file.execute("INSERT INTO messages VALUES (NULL, ?, ?)", values).lastrowid
            file.execute("DELETE FROM messages WHERE number <= ? - ?", (number, _MOST_KEPT))

        await self._database.caught_up()
        self._database.write(add)

    async def close(self) -> None:
        """The store closes the file."""

    def _unheard(self, file: Connection) -> list[tuple[int, bytes]]:
        query = "SELECT number, value FROM messages WHERE number > ? ORDER BY number"
        return file.execute(query, (self._heard,)).fetchall()
