"""One connection to Redis that carries many calls at once.

redis-py opens it, which covers TLS and authentication. From then on the commands of one turn of the event
loop go out in one write, and replies are handed back in order, with no task, lock or timer for each.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any, Self, cast

import hiredis
from redis.asyncio.connection import AbstractConnection

Command = tuple[bytes | str | int, ...]

# Patience is counted in ticks of the loop's timer, so that a stall of this process is not blamed on Redis.
_TICKS = 5
_NOT_YET = object()


class Link(asyncio.Protocol):
    """A command is written at most once. If the link breaks, it may or may not have been applied."""

    def __init__(self, connection: AbstractConnection, patience: float, on_silence: Callable[[], None]):
        assert connection._writer is not None
        self._connection, self._patience, self._on_silence = connection, patience, on_silence
        self._transport = cast(asyncio.Transport, connection._writer.transport)
        self._transport.set_protocol(self)
        self._loop, self._reader = asyncio.get_running_loop(), hiredis.Reader(notEnoughData=_NOT_YET)
        self._unsent: list[bytes] = []
        self._waiting: deque[asyncio.Future[Any]] = deque()
        self._answered = 0
        self.is_open = not self._transport.is_closing()
        self._watching = asyncio.create_task(self._watch())

    @classmethod
    async def open(
        cls, connection: AbstractConnection, patience: float, on_silence: Callable[[], None]
    ) -> Self:
        await connection.connect()  # type: ignore[no-untyped-call]
        return cls(connection, patience, on_silence)

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    def send(self, command: Command) -> asyncio.Future[Any]:
        """An error reply is a result, of type `hiredis.ReplyError`. A broken link raises `OSError`."""
        if not self.is_open:
            raise ConnectionError("the connection was closed")
        packed = hiredis.pack_command(command)  # type: ignore[arg-type]
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(packed)
        self._waiting.append(reply := self._loop.create_future())
        return reply

    def drop(self, why: str) -> None:
        self.is_open = False
        self._transport.abort()
        while self._waiting:
            if not (reply := self._waiting.popleft()).done():
                reply.set_exception(ConnectionError(why))

    async def close(self) -> None:
        self.drop("the connection was closed")
        self._watching.cancel()
        await self._connection.disconnect(nowait=True)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        try:
            while (answer := self._reader.gets()) is not _NOT_YET:
                reply = self._waiting.popleft()
                self._answered += 1
                if not reply.done():  # Its caller may have left.
                    reply.set_result(answer)
        except (hiredis.ProtocolError, IndexError):
            self.drop("it sent something that answers no command")

    def connection_lost(self, exc: Exception | None) -> None:
        self.drop("it closed the connection")

    def _flush(self) -> None:
        if self.is_open and not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
        self._unsent.clear()

    async def _watch(self) -> None:
        sent_by_tick: deque[int] = deque(maxlen=_TICKS)
        while self.is_open:
            if len(sent_by_tick) == _TICKS and self._answered < sent_by_tick[0]:
                self._on_silence()
                self.drop("it did not answer in time")
            sent_by_tick.append(self._answered + len(self._waiting))
            await asyncio.sleep(self._patience / _TICKS)
