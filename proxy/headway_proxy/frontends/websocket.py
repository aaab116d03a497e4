"""WebSockets, as a tunnel of bytes. Frames are not parsed, so extensions and any message size work."""

import asyncio
from typing import Any, cast

from aiohttp import web
from aiohttp.streams import EMPTY_PAYLOAD
from multidict import CIMultiDict, MultiMapping

from headway_proxy.frontends.headers import tokens
from headway_proxy.frontends.lines import Answer

# Quiet is normal on a WebSocket, so the upstream's timeout does not apply.
IDLE_SECONDS = 3600.0


def is_handshake(request: web.BaseRequest) -> bool:
    return request.method == "GET" and not request.body_exists and names_upgrade(request.headers)


def names_upgrade(headers: MultiMapping[str]) -> bool:
    return headers.get("Upgrade", "").lower() == "websocket" and "upgrade" in tokens(headers, "Connection")


def add_upgrade(headers: CIMultiDict[str]) -> None:
    headers["Connection"] = "Upgrade"
    headers["Upgrade"] = "websocket"


async def tunnel(request: web.BaseRequest, answer: Answer) -> None:
    """Join two upgraded connections until one closes or both fall idle."""
    upstream_protocol = answer.line
    if upstream_protocol.transport is None or request.transport is None:
        return
    loop = asyncio.get_running_loop()
    closed = asyncio.Event()
    client = _End(request.transport, request.protocol, closed)
    upstream = _End(upstream_protocol.transport, upstream_protocol, closed)
    client.peer, upstream.peer = upstream, client
    # Frames may have arrived right behind the handshake. aiohttp gives them up only to a parser.
    upstream_protocol.read_timeout = None
    upstream_protocol.set_parser(upstream, EMPTY_PAYLOAD)
    request.protocol.set_parser(cast(Any, client))
    try:
        while not closed.is_set():
            deadline = max(client.last_heard, upstream.last_heard) + IDLE_SECONDS
            if loop.time() >= deadline:
                client.abort()
                upstream.abort()
                return
            try:
                async with asyncio.timeout_at(deadline):
                    await closed.wait()
            except TimeoutError:
                continue
    finally:
        client.close()
        upstream.close()


class _End(asyncio.Protocol):
    """Takes a connection over from aiohttp, and writes what it receives to its peer."""

    peer: "_End"

    def __init__(
        self, transport: asyncio.Transport | None, owner: asyncio.Protocol, closed: asyncio.Event
    ) -> None:
        self._transport = transport
        self._owner = owner
        self._closed = closed
        self._clock = asyncio.get_running_loop().time
        self._congested = False
        self.last_heard = self._clock()
        if transport is None or transport.is_closing():
            closed.set()
        else:
            transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        self.last_heard = self._clock()
        if outlet := self.peer._open_transport():
            outlet.write(data)
        if self.peer._congested and (inlet := self._open_transport()):
            inlet.pause_reading()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        if inlet := self.peer._open_transport():
            inlet.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self._closed.set()
        self._owner.connection_lost(exc)

    def close(self) -> None:
        if transport := self._open_transport():
            transport.close()

    def abort(self) -> None:
        if self._transport is not None:
            self._transport.abort()

    def _open_transport(self) -> asyncio.Transport | None:
        return None if self._transport is None or self._transport.is_closing() else self._transport

    # The two methods that aiohttp expects of a parser.

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self.data_received(data)
        return False, b""

    def feed_eof(self) -> None:
        self._closed.set()
