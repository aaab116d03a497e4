"""WebSockets. One to a model is relayed message by message, so that it can be judged.

Any other is a tunnel of bytes, in which extensions and any message size work.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any, cast

from aiohttp import ClientError, EofStream, WebSocketError, WSMsgType, web
from msgspec.structs import replace
from multidict import CIMultiDict, MultiMapping

from headway_detectors.calls import Transport
from headway_proxy.engine.core import Engine
from headway_proxy.engine.forwarding import Forward, Tap
from headway_proxy.protocols.llm.calls import socket_format
from headway_proxy.protocols.messages import Body, Reply, Request, Response
from headway_proxy.protocols.refusals import problem_reply
from headway_proxy.relay.aiohttp_internals import FrameSocket, UpstreamConnection
from headway_proxy.relay.headers import tokens

# Quiet is normal on a WebSocket, so the upstream's timeout does not apply.
IDLE_SECONDS = 3600.0

_MOST_WAITING = 256  # Each holds its request in memory.
_STREAM = Response(200, CIMultiDict({"Content-Type": "text/event-stream"}))

_DATA = (WSMsgType.TEXT, WSMsgType.BINARY)


def is_handshake(request: web.BaseRequest) -> bool:
    return request.method == "GET" and not request.body_exists and names_upgrade(request.headers)


def names_upgrade(headers: MultiMapping[str]) -> bool:
    return headers.get("Upgrade", "").lower() == "websocket" and "upgrade" in tokens(headers, "Connection")


def add_upgrade(headers: CIMultiDict[str]) -> None:
    headers["Connection"] = "Upgrade"
    headers["Upgrade"] = "websocket"


async def tunnel(request: web.BaseRequest, connection: UpstreamConnection) -> None:
    """Join two upgraded connections until one closes or both fall idle."""
    if connection.transport is None or request.transport is None:
        return
    loop = asyncio.get_running_loop()
    closed = asyncio.Event()
    client = _TunnelEnd(request.transport, request.protocol, closed)
    upstream = _TunnelEnd(connection.transport, connection, closed)
    client.peer, upstream.peer = upstream, client
    connection.upgrade(upstream)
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


async def relay_messages(
    request: web.BaseRequest, connection: UpstreamConnection, model: ModelSocket
) -> None:
    """Until one side closes, or the upstream falls idle. Pings and closes still go from end to end."""
    try:
        client = FrameSocket(request.protocol, model.limit, use_mask=False)
        upstream = FrameSocket(connection, model.limit, use_mask=True)
        connection.upgrade(upstream.reader, upstream.queue)
        request.protocol.set_parser(client.reader)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_send_up(client, upstream, model, tasks))
            while True:
                async with asyncio.timeout(IDLE_SECONDS):
                    data, kind = await upstream.receive()
                    if kind in _DATA:
                        await model.observe(data)
                    await client.writer.send_frame(data, kind)
    except* (EofStream, WebSocketError, ClientError, OSError):
        pass
    finally:
        await asyncio.shield(model.close())


class ModelSocket:
    """A WebSocket to a model. Each request on it is judged as a POST would be, but is never edited."""

    def __init__(self, engine: Engine, handshake: Request) -> None:
        self._engine, self._handshake, self._format = engine, handshake, socket_format(handshake)
        self.limit = engine.request_limit(
            handshake.upstream, handshake.path, handshake.query, handshake.headers
        )
        self._waiting: list[tuple[str | None, Forward]] = []
        self._taps: dict[str | None, Tap | None] = {}  # For the answer that is under way in each stream.
        self._latest: Forward | None = None

    async def refusal_of(self, message: bytes) -> bytes | None:
        """What the client gets for a message that may not go on."""
        if not (sent := self._format.envelope_of(message)).is_request:
            return None
        if len(self._waiting) >= _MOST_WAITING:
            detail = f"{_MOST_WAITING} requests on this connection are waiting for their answers."
            busy = problem_reply(503, "too-many-calls", detail, proxy_error="connection_limit_reached")
            return self._format.error_message(busy, sent.stream_id)
        answer = await self._engine.before(replace(self._handshake, method="POST", body=Body(message)))
        if isinstance(answer, Reply):
            return self._format.error_message(answer, sent.stream_id)
        self._waiting.append((sent.stream_id, answer))
        return None

    async def observe(self, message: bytes) -> None:
        """Before the client gets a message of the upstream's, so that its next request meets the verdict."""
        event = self._format.envelope_of(message)
        stream = event.stream_id
        if event.begins_answer:
            await self._end(stream)
            # Steering brings an answer that no request is waiting for, and it costs as any other does.
            self._latest = self._next_in(stream) or self._latest
            self._taps[stream] = self._engine.tap(self._latest, _STREAM) if self._latest else None
        elif event.ends_answer and stream not in self._taps and (failed := self._next_in(stream)):
            self._latest = failed
            await self._engine.after(failed, Response(event.status, CIMultiDict(), Body(message)))
        if tap := self._taps.get(stream):
            await tap.pass_on(self._format.as_stream_event(message))
        if event.ends_answer:
            await self._end(stream)

    async def close(self) -> None:
        for stream in list(self._taps):
            await self._end(stream, Transport.TIMEOUT)
        for _, unanswered in self._waiting:
            await self._engine.after(unanswered, Response(None, CIMultiDict(), fault=Transport.TIMEOUT))

    def _next_in(self, stream: str | None) -> Forward | None:
        for index, (name, _) in enumerate(self._waiting):
            if name == stream:
                return self._waiting.pop(index)[1]
        return None

    async def _end(self, stream: str | None, fault: Transport | None = None) -> None:
        if tap := self._taps.pop(stream, None):
            await tap.finish(fault)


class _TunnelEnd(asyncio.Protocol):
    """Takes a connection over from aiohttp, and writes what it receives to its peer."""

    peer: _TunnelEnd

    def __init__(
        self, transport: asyncio.Transport | None, owner: asyncio.Protocol, closed: asyncio.Event
    ) -> None:
        self._transport = transport
        self._owner = owner
        self._closed = closed
        self._clock = asyncio.get_running_loop().time
        self.is_congested = False
        self.last_heard = self._clock()
        if transport is None or transport.is_closing():
            closed.set()
        else:
            transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        self.last_heard = self._clock()
        if outlet := self.peer.open_transport():
            outlet.write(data)
        if self.peer.is_congested and (inlet := self.open_transport()):
            inlet.pause_reading()

    def pause_writing(self) -> None:
        self.is_congested = True

    def resume_writing(self) -> None:
        self.is_congested = False
        if inlet := self.peer.open_transport():
            inlet.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self._closed.set()
        self._owner.connection_lost(exc)

    def close(self) -> None:
        if transport := self.open_transport():
            transport.close()

    def abort(self) -> None:
        if self._transport is not None:
            self._transport.abort()

    def open_transport(self) -> asyncio.Transport | None:
        return None if self._transport is None or self._transport.is_closing() else self._transport

    # The two methods that aiohttp expects of a parser.

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self.data_received(data)
        return False, b""

    def feed_eof(self) -> None:
        self._closed.set()


async def _send_up(
    client: FrameSocket, upstream: FrameSocket, model: ModelSocket, tasks: asyncio.TaskGroup
) -> None:
    async def admit(data: bytes, kind: WSMsgType) -> None:
        if refusal := await model.refusal_of(data):
            await client.writer.send_frame(refusal, WSMsgType.TEXT)
            return
        # What a closed upstream has sent must still reach the client.
        with suppress(ConnectionError):
            await upstream.writer.send_frame(data, kind)

    admitting: asyncio.Task[None] | None = None
    while True:
        data, kind = await client.receive()
        if kind not in _DATA:  # A request may be held for a person, and pings must go on meanwhile.
            with suppress(ConnectionError):
                await upstream.writer.send_frame(data, kind)
            continue
        if admitting is not None:
            await admitting
        admitting = tasks.create_task(admit(data, kind))
