"""One Redis channel, on two connections of its own. A plain PUBLISH reaches every node of a Cluster."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import RedisError

from headway_proxy.stores.base import StoreError
from headway_proxy.stores.redis_transport import topology_of


class RedisChannel:
    def __init__(self, url: str, name: str, *, ping_after: float = 10.0) -> None:
        self._ping_after = ping_after  # Seconds without a message.
        self._topology, self._name = topology_of(url), name
        self._out: AbstractConnection | None = None
        self._channel = ""
        self._turn = asyncio.Lock()

    async def listen(
        self, on_joining: Callable[[], Awaitable[None]], on_message: Callable[[bytes], Awaitable[None]]
    ) -> NoReturn:
        """Until it fails. Publishing works only meanwhile."""
        await self._topology.refresh()
        address = self._topology.address_of(self._name.encode())
        if address is None:
            raise ConnectionError("no node serves the channel's slot")
        incoming, outgoing = self._topology.connection_to(address), self._topology.connection_to(address)
        # Channels are common to all of a server's databases, which may hold different fleets.
        self._channel = f"{self._name}:{incoming.db}"
        try:
            await incoming.send_command("SUBSCRIBE", self._channel)
            await incoming.read_response()
            self._out = outgoing
            await on_joining()
            while True:
                reply = await incoming.read_response(timeout=self._ping_after)
                if reply is None:
                    await incoming.send_command("PING")
                    reply = await incoming.read_response()
                if reply[0] == b"message":
                    await on_message(reply[2])
        finally:
            self._out = None
            for connection in (incoming, outgoing):
                await connection.disconnect(nowait=True)

    async def publish(self, message: bytes) -> None:
        try:
            async with asyncio.timeout(self._topology.timeout), self._turn:
                if (connection := self._out) is None:
                    raise ConnectionError("not connected")
                await connection.send_command("PUBLISH", self._channel, message)
                await connection.read_response()
        except (RedisError, OSError) as error:
            raise StoreError("Redis is unavailable") from error

    async def close(self) -> None:
        await self._topology.close()
